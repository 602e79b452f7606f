"""Images as Hugging Face stores them in Parquet."""

import io

from PIL import Image


def encoded(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return {"bytes": buffer.getvalue(), "path": None}
