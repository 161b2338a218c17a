"""Print the tables of docs/reproductions.md from the runs in reproductions/.

python -m benchmarks.reproductions
"""

import json
import math
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml

RUNS = Path(__file__).parents[1] / "reproductions"
DECLIP_TASK = Path(__file__).parent / "results/declip_task.json"
DECLIP_VARIANTS = {
    "frozen, 20 names": "The frozen model, with a softmax over all 20 names",
    "frozen, 4 names": "With a softmax over the task's 4 names",
    "frozen, no softmax": "With no softmax",
    "paper": "**DeCLIP with the paper's settings**, as a first task",
    "paper, later": "As the third task, at a tenth of the rate",
    "small": "DeCLIP with the `small` settings",
    "small, shared": "With prompts that the four classes share",
    "paper, plus frozen": "The paper's settings plus the frozen model, as a first task",
    "paper, later, plus frozen": "As the third task",
    "small, plus frozen": "The `small` settings plus the frozen model, which is `tuning: small`",
}
AREA_VARIANTS = {
    "prototype": "`prototype`, for comparison",
    "area": "`area`, with `tuning: small`",
    "area-no-replay": "Without Gaussian replay",
    "area-no-losses": "Without the two losses",
    "area-no-anchors": "Without the anchors",
    "area-replay-alone": "Without the anchors and the two losses",
    "area-random-start": "With a random start of the residual maps, as the authors have it",
    "area-pga": "With the paper's anchors (`basis = 'pga'`)",
    "area-newest": "Always the newest expert",
    "area-soft": "With our soft routing (`'recommended'`)",
}
ARCL_VARIANTS = {
    "arcl": "With masks",
    "arcl-no-masks": "Without masks",
    "arcl-no-masks-low-rate": "Without masks, at a tenth of the rate",
    "arcl-random": "Random patches are protected",
    "arcl-unattended": "Unattended patches are protected",
    "arcl-rollout": "Plain rollout",
    "arcl-raw": "Raw attention",
    "arcl-raw-fixed": "Raw attention, and its top fifth",
    "arcl-curvature": "The paper's threshold",
    "arcl-columns": "Masks on the keys' columns",
    "arcl-no-refinement": "Without the head's refinement",
}
EXPERT_VARIANTS = {
    "DFA-MoE, with three seeds": ["dfa-moe-0", "dfa-moe-1", "dfa-moe-2"],
    "Seed 0, without stage A": ["no-stage-a"],
    "That, without the warm-up": ["warmup"],
    "That, with experts of width 16": ["rank"],
    "That, with twice the image experts' rate": ["rate"],
    "MoE-Adapters, with three seeds": ["moe-adapters-0", "moe-adapters-1", "moe-adapters-2"],
}


def summary(run: str) -> Any:
    return json.loads((RUNS / run / "summary.json").read_bytes())


def table(header: Sequence[str], rows: Iterable[Sequence[str]], words: int = 0) -> str:
    """The first column and the last `words` columns are text, and the others numbers."""
    rule = "|---|" + "--:|" * (len(header) - 1 - words) + "---|" * words
    first, *rest = (f"| {' | '.join(row)} |" for row in (header, *rows))
    return "\n".join([first, rule, *rest])


def with_interval(run: str, key: str, form: str = ".1f") -> str:
    low, high = summary(run)["intervals"][key]
    return f"{summary(run)[key]:{form}} ({low:{form}} to {high:{form}})"


def published() -> str:
    rows = []
    for one in yaml.safe_load((RUNS / "published.yaml").read_bytes()):
        ours = summary(one["run"])[one.get("key", "last_accuracy")]
        margin = 1.96 * math.sqrt(ours * (100 - ours) / one["images"])
        within = "Yes" if abs(ours - one["figure"]) <= margin else "No"
        rows.append([one["check"], f"{one['figure']:g}", f"{ours:.1f}", f"{margin:.1f}", within, one["differs"]])
    return table(["Check", "Published", "Ours", "Margin", "Within it?", "What differs"], rows, words=2)


def experts() -> str:
    methods = {"DFA-MoE": ("eurosat-dfa-moe", "-0.79"), "MoE-Adapters": ("eurosat-moe-adapters", "-4.16")}
    rows = [[name, scr, with_interval(run, "scr", "+.2f")] for name, (run, scr) in methods.items()]
    return table(["Method", "Published SCR", "Our SCR"], rows)


def expert_ablations() -> str:
    rows = []
    for name, runs in EXPERT_VARIANTS.items():
        scores = [summary(f"eurosat-b32/{run}")["last_accuracy"] for run in runs]
        rows.append([name, ", ".join(f"{score:.1f}" for score in scores)])
    return table(["Run on B/32", "Last accuracy"], rows)


def declip() -> str:
    run = summary("voc-declip")
    rows = {"DeCLIP plus the frozen model (`frozen_weight = 1`)": "last_map", "The frozen model": "frozen_last_map"}
    return table(["Scores", "Last mAP"], [[name, f"{run[key]:.1f}"] for name, key in rows.items()])


def declip_task() -> str:
    stored, rows = json.loads(DECLIP_TASK.read_bytes()), []
    for key, name in DECLIP_VARIANTS.items():
        scores = [f"{statistics.mean(stored[key][split]['precisions']):.1f}" for split in ("val", "test")]
        low, high = stored[key]["test"]["lead"]
        rows.append([name, *scores, f"{low:+.1f} to {high:+.1f}" if low or high else ""])
    return table(["Scores", "Validation mAP", "Test mAP", "Lead over the first row, on test images"], rows)


def area() -> str:
    rows = []
    for run, name in AREA_VARIANTS.items():
        files = sorted((RUNS / "study" / f"{run}-16-shots").glob("summary-*.json"))
        scores = [json.loads(path.read_bytes())["last_accuracy"] for path in files]
        rows.append([name, f"{statistics.mean(scores):.1f}"])
    return table(["Variant", "Last accuracy"], rows)


def arcl() -> str:
    rows = [
        [
            name,
            with_interval(run, "last_accuracy"),
            f"{summary(run)['forgetting']:.1f}",
            f"{summary(run)['attention_drift']:.2f}",
        ]
        for run, name in ARCL_VARIANTS.items()
    ]
    return table(["Variant", "Last accuracy", "Forgetting", "Attention drift, in %"], rows)


def tables() -> dict[str, str]:
    return {make.__name__: make() for make in (published, experts, expert_ablations, declip_task, declip, area, arcl)}


if __name__ == "__main__":
    print(*tables().values(), sep="\n\n")
