"""A text's vector is the mean of its tokens' last hidden states, or CLIP's own embedding."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from deferkit.core.hashing import digest
from deferkit.core.large_arrays import cached_array
from deferkit.preprocessing.encoders.base import Encoder, has_halves
from deferkit.preprocessing.encoders.files import EncoderFiles
from deferkit.preprocessing.progress import batches

MAX_TOKENS = 256
_BATCH = 32


class TextEncoder(Encoder):
    reads = "text"
    input_name = "input_ids"
    half = "get_text_features"

    def __init__(self, files: EncoderFiles) -> None:
        super().__init__(files)
        self._known: dict[str, tuple[np.ndarray, int]] = {}

    def remember(self, texts: Sequence[str]) -> None:
        """Embed a training column once, for every seed and every later run."""
        files = self.files
        name = f"text-{digest([files.weights, files.revision, MAX_TOKENS, list(texts)])[:24]}"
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
        vectors = np.empty((len(texts), 0), dtype=np.float32)
        # Texts of like length share a batch, so little time goes on padding.
        order = np.argsort([len(text) for text in texts], kind="stable")
        for part in batches(len(texts), _BATCH, "Embedding texts"):
            found = self._vectors([texts[row] or " " for row in order[part]])
            if not part.start:
                vectors = np.empty((len(texts), found.shape[1]), dtype=np.float32)
            vectors[order[part]] = found
        return vectors

    def _vectors(self, texts: list[str]) -> np.ndarray:
        import torch

        model = self.model
        config = model.config.text_config if has_halves(model) else model.config
        tokens = self._tokenizer(
            texts,
            # SigLIP reads the last position, so it must be padded as it was in its training.
            padding="max_length" if config.model_type.startswith("siglip") else True,
            truncation=True,
            max_length=min(MAX_TOKENS, getattr(config, "max_position_embeddings", MAX_TOKENS)),
            return_tensors="pt",
        ).to(model.device)
        with torch.inference_mode():
            if has_halves(model):
                return self._shared_vectors(**tokens).cpu().numpy()
            mask = tokens["attention_mask"].unsqueeze(-1)
            total = (model(**tokens).last_hidden_state * mask).sum(dim=1)
            return (total / mask.sum(dim=1).clamp(min=1)).cpu().numpy()
