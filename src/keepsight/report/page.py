"""The report as one self-contained HTML page."""

import base64
import io
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from keepsight.report import text


def render(summary: Mapping[str, Any], details: Mapping[str, Any], pictures: Mapping[str, Figure]) -> str:
    environment = Environment(
        loader=PackageLoader("keepsight.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = text.number
    return environment.get_template("page.html").render(
        title=text.title(details),
        rows=text.rows(summary),
        pictures={name: _data_url(figure) for name, figure in pictures.items()},
        summary=summary,
        details=details,
        stamp=details["stamp"],
    )


def _data_url(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=160, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
