"""The `report` stage: a scenario's own content, with what every report shows, as a page, a picture and text."""

from collections.abc import Callable
from functools import partial

import numpy as np

from keepsight.artifacts.details import Details, Summary
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.run_files import RunFiles
from keepsight.artifacts.storage import read_json, write_bytes, write_text
from keepsight.report import figures, page, text
from keepsight.report.content import Report, Table


def write(layout: Layout, compose: Callable[[RunFiles, Summary, Details], Report]) -> None:
    summary, details = read_json(layout.results / "summary.json"), Details.load(layout.results)
    run, title = layout.run_files(len(details.stamp.tasks)), text.title(details.stamp)
    report = compose(run, summary, details)

    upstream = details.upstream if report.shows_upstream else {}
    drawings: dict[str, figures.Drawing] = {}
    if report.curve:
        drawings[report.curve.label] = partial(figures.by_task, curve=report.curve, method=summary["method"])
    drawings |= report.drawings
    if upstream:
        drawings["Zero-shot change after each task"] = partial(figures.zero_shot, upstream=upstream)
        drawings["Zero-shot change against similarity"] = partial(
            figures.against_similarity, upstream=upstream, similarity=details.similarity_matrix
        )
    overview = figures.side_by_side(title, report.overview or list(drawings.values())[:2])
    losses = [checkpoint.training["losses"] for checkpoint in run.checkpoints]
    if any(losses):
        drawings["Training loss"] = partial(figures.training, losses=losses)

    content = {
        "pictures": {name: figures.panel(draw) for name, draw in drawings.items()} | report.pictures,
        "tables": [*report.tables, *([_upstream_table(details)] if upstream else [])],
    }
    html = page.render("page.html", title=title, report=report, summary=summary, details=details, **content)
    write_text(layout.results / "report.html", html)
    write_bytes(layout.results / "overview.png", page.png_of(overview, dpi=130))
    write_text(layout.results / "summary.txt", text.render(title, summary, report.rows))


def _upstream_table(details: Details) -> Table:
    rows = []
    for (name, one), near in zip(details.upstream.items(), np.mean(details.similarity_matrix, 0), strict=True):
        frozen, last = one.frozen, one.by_task[-1]
        scores = [text.number(frozen), text.number(last), text.number(last - frozen, signed=True)]
        rows.append([name, str(one.images), f"{near:.3f}", *scores])
    return Table("Zero-shot accuracy", ["upstream set", "images", "similarity", "frozen", "last", "change"], rows)
