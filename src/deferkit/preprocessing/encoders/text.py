"""A text's vector is the mean of its tokens' last hidden states."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from deferkit.core.array_cache import cached_array
from deferkit.core.hashing import digest
from deferkit.preprocessing.encoders.base import Encoder
from deferkit.preprocessing.encoders.files import EncoderFiles
from deferkit.preprocessing.progress import batches

MAX_TOKENS = 256
_BATCH = 32


class TextEncoder(Encoder):
    reads = "text"
    input_name = "input_ids"

    def __init__(self, files: EncoderFiles) -> None:
        super().__init__(files)
        self._known: dict[str, tuple[np.ndarray, int]] = {}

    def remember(self, texts: Sequence[str]) -> None:
        """Embed a training column once, for every seed and every later run."""
        name = f"text-{digest([self.files.weights, MAX_TOKENS, list(texts)])[:24]}"
        vectors = np.asarray(cached_array(name, lambda: self._compute(texts)))
        self._known.update((text, (vectors, row)) for row, text in enumerate(texts))

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        if all(text in self._known for text in texts):
            return np.stack([vectors[row] for vectors, row in map(self._known.__getitem__, texts)])
        return self._compute(texts)

    @cached_property
    def _tokenizer(self) -> Any:
        tokenizer = self.load("AutoTokenizer")
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        return tokenizer

    def _compute(self, texts: Sequence[str]) -> np.ndarray:
        import torch

        model = self.model
        longest = min(MAX_TOKENS, getattr(model.config, "max_position_embeddings", MAX_TOKENS))
        vectors = np.empty((len(texts), model.config.hidden_size), dtype=np.float32)
        # Texts of like length share a batch, so little time goes on padding.
        order = np.argsort([len(text) for text in texts], kind="stable")
        for part in batches(len(texts), _BATCH, "Embedding texts"):
            tokens = self._tokenizer(
                [texts[row] or " " for row in order[part]],
                padding=True,
                truncation=True,
                max_length=longest,
                return_tensors="pt",
            ).to(model.device)
            with torch.inference_mode():
                mask = tokens["attention_mask"].unsqueeze(-1)
                total = (model(**tokens).last_hidden_state * mask).sum(dim=1)
                vectors[order[part]] = (total / mask.sum(dim=1).clamp(min=1)).cpu().numpy()
        return vectors
