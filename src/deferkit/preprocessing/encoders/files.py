"""Where an encoder's files are. A stored reference to them holds no path."""

import importlib.util
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from deferkit.core.errors import UserError, require
from deferkit.core.files import data_cache
from deferkit.core.hashing import file_digest

_FOLDERS_VARIABLE = "DEFERKIT_ENCODERS"


@dataclass(frozen=True)
class EncoderFiles:
    """`name` is a Hugging Face name, or a folder's own name. `weights` is their digest."""

    name: str
    is_local: bool
    weights: str

    @classmethod
    def find(cls, name: str) -> Self:
        require_extra()
        folder = Path(name).expanduser().resolve()
        if not folder.is_dir():
            return cls(name, False, file_digest(_hub_weights(name)))
        files = cls(folder.name, True, _folder_digest(folder))
        # The link lets a run find the folder again on this machine, from anywhere.
        link = files._link()
        link.parent.mkdir(parents=True, exist_ok=True)
        if link.resolve() != folder:
            link.unlink(missing_ok=True)
            with suppress(FileExistsError):
                link.symlink_to(folder, target_is_directory=True)
        return files

    def location(self) -> str:
        """What `from_pretrained` takes, once the weights are known to be those of training."""
        require_extra()
        if not self.is_local:
            require(
                file_digest(_hub_weights(self.name)) == self.weights,
                f"The weights of the encoder {self.name} have changed since training. Train again.",
            )
            return self.name
        for folder in (Path(os.environ.get(_FOLDERS_VARIABLE, ""), self.name), self._link()):
            if any(folder.glob("*.safetensors")) and _folder_digest(folder) == self.weights:
                return str(folder.resolve())
        raise UserError(
            f"The encoder folder {self.name!r} is missing, or its weights have changed since "
            f"training. Set {_FOLDERS_VARIABLE} to the folder that holds it."
        )

    def _link(self) -> Path:
        return data_cache() / "encoders" / self.weights[:24]


def encoder_fingerprint(name: str | None) -> list[str]:
    """What an encoder adds to a data set's fingerprint. A hub model goes by its name alone."""
    if name is None:
        return []
    require_extra()
    folder = Path(name).expanduser()
    return [_folder_digest(folder) if folder.is_dir() else name]


def require_extra() -> None:
    require(
        all(importlib.util.find_spec(package) for package in ("transformers", "timm")),
        "Pretrained encoders need an extra. In deferkit's checkout: pip install '.[encoders]'",
    )


def _folder_digest(folder: Path) -> str:
    weights = sorted(folder.glob("*.safetensors"))
    require(
        weights,
        f"The encoder folder {folder} holds no .safetensors file. Other formats can run code, so "
        "they are not read. Save the model again with save_pretrained.",
    )
    return file_digest(*weights)


def _hub_weights(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, "model.safetensors")
        return Path(
            cached if isinstance(cached, str) else hf_hub_download(name, "model.safetensors")
        )
    except Exception as error:
        # The hub's client raises its HTTP library's errors as well as its own.
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"data.encoder={name} is no folder here, and its model.safetensors cannot be fetched "
            f"from Hugging Face ({reason}). Check the name, or give a folder that holds the model."
        ) from error
