"""The summary as a few lines for a terminal. The page shows the same rows."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tabulate import tabulate

from keepsight.artifacts.details import Stamp

MOST_NAMED = 12  # datasets in a title


class Row(NamedTuple):
    measure: str
    method: str
    frozen: str
    meaning: str


def number(value: float | None, signed: bool = False) -> str:
    """Changes get a sign and two decimals, accuracies one."""
    if value is None:
        return "n/a"
    return f"{value:+z.2f}" if signed else f"{value:.1f}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}s" if count > 1 else f"{count} {noun}"


def columns(header: Sequence[str], rows: Sequence[Sequence[object]], words: int = 1) -> str:
    """An indented table. The first columns hold `words`, and the others figures."""
    alignment = ["left"] * words + ["right"] * (len(header) - words)
    return textwrap.indent(tabulate(rows, header, "plain", disable_numparse=True, colalign=alignment), "  ")


def title(stamp: Stamp) -> str:
    names = [name for name, dataset in stamp.datasets.items() if dataset.role == "downstream"]
    learned = " + ".join(names if len(names) <= MOST_NAMED else [names[0], f"{len(names) - 2} others", names[-1]])
    tasks = counted(len(stamp.tasks), "task")
    return f"{stamp.method} on {learned}, {tasks} ({stamp.backbone}, {stamp.image_size} px, {stamp.precision})"


def interval(summary: Mapping[str, Any], key: str, signed: bool = False) -> str:
    bounds = summary["intervals"].get(key)
    return f"; 95%: {number(bounds[0], signed)} to {number(bounds[1], signed)}" if bounds else ""


def score_row(summary: Mapping[str, Any], measure: str, key: str, meaning: str) -> Row:
    frozen = number(summary[f"frozen_{key}"]) if f"frozen_{key}" in summary else ""
    return Row(measure, number(summary[key]), frozen, meaning + interval(summary, key))


def change_row(summary: Mapping[str, Any], measure: str, key: str, meaning: str) -> Row:
    return Row(measure, number(summary[key], signed=True), "", meaning + interval(summary, key, signed=True))


def headline_rows(summary: Mapping[str, Any], measure: str, key: str, meaning: str) -> list[Row]:
    """The main score, and its gain over the frozen model."""
    frozen = summary[f"frozen_{key}"]
    gain = {**summary, "gain_over_frozen": None if frozen is None else summary[key] - frozen}
    rows = [
        score_row(summary, measure, key, meaning),
        change_row(gain, "  gain over frozen", "gain_over_frozen", "on the same images"),
    ]
    if shared := summary.get("shared_images"):
        without = f"without the {counted(shared, 'image')} shared with training"
        rows.append(score_row(summary, "  unshared", f"unshared_{key.removeprefix('last_')}", without))
    return rows


def forgetting_rows(summary: Mapping[str, Any]) -> list[Row]:
    return [
        score_row(summary, "Forgetting", "forgetting", "fall of earlier tasks from their best"),
        change_row(summary, "BWT", "bwt", "change of earlier tasks since they were learned"),
    ]


def retention_rows(summary: Mapping[str, Any]) -> list[Row]:
    return [
        change_row(summary, "SCR", "scr", "weighted zero-shot change"),
        change_row(summary, "  low", "scr_low", "on the upstream sets least like the task"),
        change_row(summary, "  mid", "scr_mid", "on the middle third"),
        change_row(summary, "  high", "scr_high", "on those most like the task"),
        change_row(summary, "Zero-shot change", "zero_shot_change", "the unweighted mean"),
    ]


def by_sign(interval: Sequence[float], above: str, below: str, unclear: str) -> str:
    """The words for an interval that lies above 0, below 0, or on both sides."""
    low, high = interval
    if low > 0:
        return above
    return below if high < 0 else unclear


def verdict(summary: Mapping[str, Any], measure: str, key: str) -> str:
    """A sentence or two that claim no more than the intervals allow."""
    method, score, frozen = summary["method"], summary[key], summary[f"frozen_{key}"]
    if frozen is None:
        return f"{method} reaches {number(score)} in {measure}. This backbone has no zero-shot model to compare with."
    relation = by_sign(summary["intervals"]["gain_over_frozen"], "beats", "is behind", "cannot be told apart from")
    words = f"{method} {relation} the frozen model: {number(score)} against {number(frozen)} in {measure}."
    if summary["scr"] is None:
        return words
    low, high = summary["intervals"]["scr"]
    if low > 0:
        change = "rose"
    elif high < 0:
        change = "fell"
    elif low == high:
        change = "is unchanged"
    else:
        change = "shows no clear change"
    return f"{words} Zero-shot skill {change} (SCR {number(summary['scr'], signed=True)})."


def plain_verdict(summary: Mapping[str, Any], measure: str, key: str, photos: str) -> str:
    """For a user's own classifier or tagger."""
    low, high = map(number, summary["intervals"][key])
    words = f"The {measure} is {number(summary[key])}% on {photos}, with a 95% interval of {low} to {high}."
    if (frozen := summary[f"frozen_{key}"]) is None:
        return words
    return f"{words} From the names alone, the frozen model has {number(frozen)}%."


def warning_lines(summary: Mapping[str, Any]) -> list[str]:
    """What a reader must know before all else. Most summaries have none."""
    return [f"Warning: {warning}" for warning in summary.get("warnings", ())]


def render(heading: str, summary: Mapping[str, Any], rows: Sequence[Row]) -> str:
    width = max(len(summary["method"]), 7)
    table = [Row("", summary["method"], "frozen", ""), *rows]
    left = max(len(row.measure) for row in table) + 1
    lines = [f"{row.measure:<{left}}{row.method:>{width}}{row.frozen:>8}  {row.meaning}".rstrip() for row in table]
    first = [f"{warning}\n" for warning in warning_lines(summary)]
    notes = [f"Note: {note}" for note in summary["notes"]]
    return "\n".join([*first, heading, "", *lines, "", *notes]).rstrip() + "\n"
