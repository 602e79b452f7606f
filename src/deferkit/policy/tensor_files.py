"""Files of tensors and plain values. They are written whole and never unpickled."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch

from deferkit.core.files import atomic_path


def save_tensors(path: Path, content: dict[str, Any]) -> None:
    # Through a buffer, a full disk raises an OSError that says so; torch's own writer does not.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    with atomic_path(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())


def load_tensors(path: Path) -> dict[str, Any] | None:
    """The content, or None if the file is absent, damaged or holds anything else."""
    try:
        # torch does not check the archive's checksums, and would load flipped bits as weights.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                return None
        content = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception:
        return None
    return content if isinstance(content, dict) else None
