"""Pieces of every scenario's report."""

from collections.abc import Sequence

from keepsight.artifacts.features import Features
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.shards import Shards
from keepsight.metrics.arrays import Array
from keepsight.report import text
from keepsight.report.content import Table

GROUPS, SAMPLES = 4, 4  # the most that a gallery shows: classes, and images of each


def matrix_table(title: str, matrix: Sequence[Sequence[float | None]], remark: str = "", first: int = 1) -> Table:
    """A row after each scored task, and a column for each. With `first` at 0, the first row is the frozen model's."""
    top = max(100, *(value or 0 for row in matrix for value in row))
    return Table(
        title,
        ["after", *(f"task {task + 1}" for task in range(len(matrix[-1])))],
        [[f"task {task}" if task else "none", *map(text.number, row)] for task, row in enumerate(matrix, first) if row],
        [[(value or 0) / top for value in row] for row in matrix if row],
        remark,
    )


def scored_files(layout: Layout, dataset: str, ids: Array) -> list[bytes]:
    split = Features.split_of(layout.zero_shot(dataset))
    return [blob.read() for blob in Shards(layout.shards(dataset)).blobs(split, ids)]
