"""Self-contained HTML pages."""

import base64
import io
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from keepsight.artifacts.images import decode
from keepsight.report.content import Table

THUMBNAIL = 192  # pixels


def render(template: str, **content: Any) -> str:
    environment = Environment(
        loader=PackageLoader("keepsight.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(figure_url=_figure_url, thumbnail_url=thumbnail_url)
    environment.tests["table"] = lambda section: isinstance(section, Table)
    return environment.get_template(template).render(content)


def png_of(figure: Figure, dpi: int) -> bytes:
    """In 256 colours, which takes a third of the bytes. DVC keeps the report of every run."""
    drawn, saved = io.BytesIO(), io.BytesIO()
    figure.savefig(drawn, format="png", dpi=dpi, pil_kwargs={"compress_level": 0})
    Image.open(drawn).convert("RGB").quantize(method=Image.Quantize.FASTOCTREE).save(saved, "PNG")
    return saved.getvalue()


def _figure_url(figure: Figure) -> str:
    return _data_url("png", png_of(figure, dpi=160))


def thumbnail_url(data: bytes, side: int = THUMBNAIL) -> str:
    image, buffer = decode(data), io.BytesIO()
    image.thumbnail((side, side))
    image.save(buffer, "JPEG", quality=88)
    return _data_url("jpeg", buffer.getvalue())


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
