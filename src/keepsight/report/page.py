"""Self-contained HTML pages."""

import base64
import io
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from keepsight.artifacts.images import decode

THUMBNAIL = 192  # pixels


def render(template: str, **content: Any) -> str:
    environment = Environment(
        loader=PackageLoader("keepsight.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(figure_url=_figure_url, thumbnail_url=_thumbnail_url)
    return environment.get_template(template).render(content)


def _figure_url(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=160, metadata={"Software": None})
    return _data_url("png", buffer)


def _thumbnail_url(data: bytes) -> str:
    image, buffer = decode(data), io.BytesIO()
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(buffer, "JPEG", quality=88)
    return _data_url("jpeg", buffer)


def _data_url(kind: str, buffer: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
