"""The tables of docs/performance.md, from the JSON in benchmarks/results/.

    python -m benchmarks.speed_tables

writes each one below its `<!-- table: NAME -->` line.
"""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.pages import filled

RESULTS = Path(__file__).with_name("results")
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


def stored(name: str) -> Any:
    return json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8"))


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "".join("| " + " | ".join(map(str, row)) + " |\n" for row in [heads, ["---"] * len(heads), *rows])


def bench() -> str:
    result, rows = stored("bench"), []
    for key, one in result["details"].items():
        sides = ["", ""]
        if "plain_seconds" in one:
            sides = [f"{one[name]:.1f} s" for name in ("seconds", "plain_seconds")]
        elif "images_per_second" in one:
            sides = [f"{rate:.1f} images/s" for name, rate in one.items() if name.endswith("images_per_second")]
        rows.append([f"`{key}`", one["workload"], *sides, f"{result[key]:.2f}"])
    return table(["Key", "Work", "Ours", "Baseline", "Figure"], rows)


def stages() -> str:
    rows = []
    for key, one in stored("bench")["details"].items():
        if "stages" in one and "plain_seconds" in one:
            longest = sorted(one["stages"].items(), key=lambda stage: -stage[1])[:4]
            inside = ", ".join(f"`{stage}` {seconds:.1f} s" for stage, seconds in longest)
            rows.append([f"`{key}`", inside, f"{one['seconds'] - sum(one['stages'].values()):.1f} s"])
    return table(["Key", "The longest stages", "Outside all stages"], rows)


def encoders() -> str:
    order = ["float32", "bfloat16", "int8"]
    found = sorted(stored("encoders"), key=lambda one: (order.index(one["precision"]), -one["images_per_second"]))
    rows = [
        [one["precision"], one["runtime"], f"{one['images_per_second']:.1f}", f"{one['cosine']:.4f}"] for one in found
    ]
    return table(["Precision", "Runtime", "Images/s", "Cosine with float32"], rows)


def mammoth() -> str:
    rows = [
        [
            f"`{one['method']}`",
            *(f"{one[side + 'seconds']:.1f} s, {one[side + 'accuracy']:.1f}%" for side in ("", "mammoth_")),
            f"{one['mammoth_seconds'] / one['seconds']:.2f}",
        ]
        for one in stored("mammoth")
    ]
    return table(["Method", "Keepsight: time, last accuracy", "Mammoth: time, last accuracy", "Ratio"], rows)


def int8_accuracy() -> str:
    found = stored("int8_accuracy")
    total = {key: sum(one[key] for one in found) for key in ("images", "changed")}
    means = {key: sum(one[key] * one["images"] for one in found) / total["images"] for key in ("float32", "int8")}
    rows = [
        [one["dataset"], one["images"], f"{one['float32']:.1f}", f"{one['int8']:.1f}", one["changed"]]
        for one in [*found, {"dataset": "All", **total, **means}]
    ]
    return table(["Dataset", "Images", "float32", "int8", "Changed answers"], rows)


def captions() -> str:
    rows = []
    for release, one in stored("captions").items():
        photos = one["datasets"]["photos"]
        seconds = [f"{value:.0f} s" for value in (one["processor_seconds"]["training"], one["total"])]
        rows.append([release.capitalize(), *seconds, f"{photos['changed']} of {photos['texts']}"])
    return table(["Release", "Training", "The whole run", "Changed captions"], rows)


def tables() -> dict[str, str]:
    makers = (bench, stages, encoders, mammoth, int8_accuracy, captions)
    return {make.__name__: make() for make in makers}


if __name__ == "__main__":
    PAGE.write_text(filled(PAGE.read_text(encoding="utf-8"), tables()), encoding="utf-8")
