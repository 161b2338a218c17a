"""The tables of docs/performance.md and docs/gpu.md, from the JSON in benchmarks/results/.

    python -m benchmarks.speed_tables

writes each one below its `<!-- table: NAME -->` line.
"""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from benchmarks.pages import filled

RESULTS = Path(__file__).with_name("results")
DOCS = Path(__file__).parents[1] / "docs"
LEAST_COSINE = 0.99  # of a peer that still counts as the same model
_COMMANDS = {
    "init_teach": "`init` and `teach`",
    "init_add_use_run": "`init`, `add`, `use` and `run`",
    "classifier_fit": "`Classifier().fit`",
    "predict": "`predict`, 30 photos",
    "predict_one": "`predict`, one photo",
    "status": "`status`",
    "idle_run": "`run` with nothing to do",
    "use": "`use --seed`",
    "use_new_binding": "`use --bind`",
}


def stored(name: str) -> Any:
    return json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8"))


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "".join("|" + "|".join(map(str, row)) + "|\n" for row in [heads, ["---"] * len(heads), *rows])


def encoders(name: str = "encoders") -> str:
    rows = []
    for side in sorted(stored(name), key=lambda side: -side["images_per_second"]):
        cosine = f"{side['cosine']:.3f}" if side["cosine"] >= LEAST_COSINE else f"*{side['cosine']:.3f}*"
        rows.append([side["runtime"], side["precision"], f"{side['images_per_second']:.1f}", cosine])
    return table(["Runtime", "Precision", "Images/s", "Cosine"], rows)


def encoders_avx2() -> str:
    return encoders("encoders_avx2")


def whole_commands() -> str:
    rows = []
    for work, name in (("Zero-shot", "zero_shot"), ("MoE-Adapters", "mammoth")):
        ours = {side["precision"]: side["seconds"] for side in stored(name) if side["program"] == "Keepsight"}
        for peer in stored(name):
            if peer["program"] != "Keepsight":
                cells = [f"{ours[own]:.1f} s ({peer['seconds'] / ours[own]:.1f}x)" for own in ("float32", "int8")]
                rows.append([work, f"{peer['program']}, {peer['precision']}", f"{peer['seconds']:.1f} s", *cells])
    return table(["Work", "Peer", "Its time", "Ours, float32", "Ours, int8"], rows)


def int8_accuracy() -> str:
    by_side: dict[str, list[dict[str, Any]]] = {}
    for row in stored("int8_accuracy"):
        by_side.setdefault(row["side"], []).append(row)
    exact, scores = by_side.pop("float32"), ("zero_shot", "few_shot")
    rows = [["float32", *(f"{mean(row[score] for row in exact):.1f}" for score in scores)]]
    for side, rounded in by_side.items():
        rows.append([f"int8, weights of {side}"])
        for score in scores:
            changes = [own[score] - other[score] for own, other in zip(rounded, exact, strict=True)]
            rows[-1].append(f"{mean(changes):+.1f} ± {stdev(changes) / len(changes) ** 0.5:.1f}")
    return table(["Precision", "Zero-shot", "4 shots"], rows)


def first_model() -> str:
    rows = []
    for name, row in stored("first_model")["rows"].items():
        rows.append([_COMMANDS[name], *(f"{row[side]['seconds']:.1f}" for side in ("keepsight", "plain"))])
    return table(["Command", "Seconds", "Plain"], rows)


def pages() -> dict[Path, dict[str, str]]:
    makers = {"performance.md": (int8_accuracy, encoders, encoders_avx2, whole_commands, first_model)}
    return {DOCS / page: {make.__name__: make() for make in own} for page, own in makers.items()}


if __name__ == "__main__":
    for page, tables in pages().items():
        page.write_text(filled(page.read_text(encoding="utf-8"), tables), encoding="utf-8")
