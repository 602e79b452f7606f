"""The static page that goes with the spreadsheet of questions. It holds no true label."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from deferkit.core.files import write_text

_TEMPLATE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{{ cases|length }} cases for you</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem; }
main { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fill, minmax(20rem, 1fr)); }
section { border: 1px solid #ccd; border-radius: 8px; padding: .75rem 1rem; }
h2 { font-size: 1.05rem; margin: 0 0 .5rem; overflow-wrap: anywhere; }
small, th { color: #556; font-weight: normal; }
th { text-align: left; vertical-align: top; padding-right: 1rem; }
td { white-space: pre-wrap; overflow-wrap: anywhere; }
code { background: #eef; border-radius: 4px; padding: .1rem .4rem; }
img { width: 12rem; max-width: 100%; image-rendering: pixelated; }
</style>
<h1>{{ cases|length }} cases for you</h1>
{% for text in briefing %}<p style="white-space: pre-wrap">{{ text }}</p>{% endfor %}
<p>Open <code>queries.xlsx</code>, which is beside this page, and write your answer next to each id.
Answer as you would in your daily work.</p>
<p>The possible answers: {% for name in classes %}<code>{{ name }}</code> {% endfor %}</p>
<p>Leave a cell empty if you run out of time. Write <code>?</code> if you cannot tell, which
counts as an answer.</p>
<main>
{% for id, fields in cases %}
<section><h2>id {{ id }} <small>(row {{ loop.index + 1 }})</small></h2><table>
{% for name, text, picture in fields %}
<tr><th>{{ name }}</th><td>
{%- if picture %}<img alt="{{ name }}" src="data:image/png;base64,{{ picture }}">
{%- else %}{{ text }}{% endif -%}
</td></tr>
{% endfor %}
</table></section>
{% endfor %}
</main>
</html>
"""


def write_page(
    path: Path,
    ids: Sequence[str],
    shown: Sequence[dict[str, Any]],
    classes: Sequence[str],
    briefing: Sequence[str] = (),
) -> None:
    fields = [[field_of(name, value) for name, value in case.items()] for case in shown]
    template = jinja2.Environment(autoescape=True).from_string(_TEMPLATE)
    write_text(
        path,
        template.render(
            cases=list(zip(ids, fields, strict=True)), classes=classes, briefing=briefing
        ),
    )


def shown_as_is(inputs: np.ndarray) -> dict[str, Any]:
    """One case of a data set that has no other way to show it."""
    if inputs.ndim == 3 and inputs.dtype == np.uint8:
        return {"image": Image.fromarray(inputs.transpose(1, 2, 0).squeeze())}
    return {f"x{index}": f"{value:g}" for index, value in enumerate(inputs.ravel())}


def field_of(name: str, value: Any) -> tuple[str, str, str]:
    """The name, and either a text or a PNG in base 64."""
    if not isinstance(value, Image.Image):
        return name, str(value), ""
    buffer = io.BytesIO()
    value.convert("RGB").save(buffer, "PNG")
    return name, "", base64.b64encode(buffer.getvalue()).decode()
