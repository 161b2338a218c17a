"""What a report shows. Every text in here is plain: the page escapes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from keepsight.report.text import Row


class Curve(NamedTuple):
    """The scenario's main score after each task."""

    label: str
    method: Sequence[float | None]  # None after a task that was not scored
    frozen: Sequence[float | None]


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]  # each starts with its name
    shades: Sequence[Sequence[float]] = ()  # for the cells after the name: up to 1 in blue, and down to -1 in red
    remark: str = ""
    is_grid: bool = False  # True makes the cells small squares
    wordy: Sequence[int] = ()  # the columns after the name that hold words


class Sample(NamedTuple):
    image: bytes  # a file's content
    lines: Sequence[tuple[str, str]]  # a muted word, and the text that follows it


@dataclass(frozen=True)
class Gallery:
    title: str
    remark: str
    groups: dict[str, list[Sample]]  # by heading
    wordy: bool = False  # True sets each sample's text beside its image
    of_mistakes: bool = False  # True if it shows scored images that the model got wrong


@dataclass(frozen=True)
class Report:
    verdict: str
    rows: list[Row]
    curve: Curve | None  # None where there is only one task
    tables: list[Table]
    galleries: list[Gallery]
    drawings: dict[str, Callable[[Axes], None]] = field(default_factory=dict)  # by a description, as are pictures
    pictures: dict[str, Figure] = field(default_factory=dict)
    shows_upstream: bool = True  # False leaves out the charts and the table of zero-shot skill, which cannot vary
    # With any of these, the page begins with them, and folds away what only a researcher needs.
    leading: Sequence[Table | Gallery] = ()
    overview: Sequence[Callable[[Axes], None]] = ()  # for overview.png, in place of the page's first drawings
