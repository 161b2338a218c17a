"""The summary as a few lines for a terminal. The page shows the same rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple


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


def title(details: Mapping[str, Any]) -> str:
    stamp = details["stamp"]
    learned = " + ".join(name for name, one in stamp["datasets"].items() if one["role"] == "downstream")
    tasks = len(stamp["tasks"])
    return (
        f"{stamp['method']} on {learned}, {tasks} task{'s' * (tasks > 1)} "
        f"({stamp['backbone']}, {stamp['image_size']} px, {stamp['precision']})"
    )


def rows(summary: Mapping[str, Any]) -> list[Row]:
    def interval(key: str, signed: bool) -> str:
        bounds = summary["intervals"].get(key)
        return f"; 95%: {number(bounds[0], signed)} to {number(bounds[1], signed)}" if bounds else ""

    def change(measure: str, key: str, meaning: str) -> Row:
        return Row(measure, number(summary[key], signed=True), "", meaning)

    last, frozen = summary["last_accuracy"], summary["frozen_last_accuracy"]
    gain = None if frozen is None else last - frozen
    table = [
        Row("Last accuracy", number(last), number(frozen), "after the last task" + interval("last_accuracy", False)),
        Row("  gain over frozen", number(gain, True), "", "on the same images" + interval("gain_over_frozen", True)),
        Row(
            "Average accuracy",
            number(summary["avg_accuracy"]),
            number(summary["frozen_avg_accuracy"]),
            "on the classes seen so far, mean over tasks",
        ),
        Row("Forgetting", number(summary["forgetting"]), "", "fall of earlier tasks from their best"),
        change("BWT", "bwt", "change of earlier tasks since they were learned"),
        change("SCR", "scr", "weighted zero-shot change" + interval("scr", True)),
        change("  low", "scr_low", "on the upstream sets least like the task"),
        change("  mid", "scr_mid", "on the middle third"),
        change("  high", "scr_high", "on those most like the task"),
        change("Zero-shot change", "zero_shot_change", "the unweighted mean"),
    ]
    if "attention_drift" in summary:
        table.append(
            Row("Attention drift", f"{summary['attention_drift']:.2f}", "", "share that moved on earlier tasks")
        )
    return table


def render(summary: Mapping[str, Any], details: Mapping[str, Any]) -> str:
    width = max(len(summary["method"]), 7)
    table = [Row("", summary["method"], "frozen", ""), *rows(summary)]
    lines = [f"{row.measure:<19}{row.method:>{width}}{row.frozen:>8}  {row.meaning}".rstrip() for row in table]
    return "\n".join([title(details), "", *lines, "", *(f"Note: {note}" for note in summary["notes"])]).rstrip() + "\n"
