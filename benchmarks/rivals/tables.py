"""Write the tables of the few-shot study into the docs, from the runs that `measure` stored.

python -m benchmarks.rivals.tables
"""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks.pages import filled
from benchmarks.rivals.measure import read
from benchmarks.rivals.samples import DESIGN, HELD_OUT, NEW, PAIR, PRACTICAL, SEEDS
from keepsight.report.comparing.scores import varies

ROOT = Path(__file__).parents[2]
RUNS = ROOT / "reproductions/few-shot.jsonl"
PAGES = [ROOT / "docs" / name for name in ("few-shot.md", "rejection.md", "methods/keepsight.md")]
SEVEN, NINE = (*PRACTICAL, *NEW), (*DESIGN, *HELD_OUT)
TITLES = "Groceries, Steel, Seedlings, Magnetic tiles, Rice pests, Circuit boards, Waste, EuroSAT, Flowers, DTD"
TITLES += ", Fashion-MNIST, CIFAR-10, CIFAR-100, MNIST, Caltech-101, PACS"
NAMES = dict(zip((*SEVEN, *NINE), TITLES.split(", "), strict=True))
FEW, ALL = (1, 4, 16), (1, 2, 4, 8, 16)
OURS, FROZEN, PROBE, UNSEARCHED = "keepsight", "zero-shot", "linear-probe", "; searched_cs = []"
# A row has the better of its variants.
PROBES = {
    f"`{PROBE}`, {towers}": [PROBE + binding, PROBE + binding + UNSEARCHED]
    for towers, binding in {"both towers": "", "DINOv2-S": "; towers = 'second'", "CLIP": "; towers = 'first'"}.items()
}
RIVALS = {
    "`rail`": ["rail", "rail@few-shot"],
    "`proker`": ["proker; view_count = 0", "proker@few-shot; view_count = 0"],
    "`gda`": ["gda"],
}
OTHERS = {"`ranpac`": ["ranpac@few-shot"], "`keepsight-v1`": ["keepsight-v1"], "`prototype`": ["prototype"]}
INBOXES = {"even": "Even", "unequal": "10:1", "absent": "Half absent", "strangers": "30% strangers"}
Rows = Iterator[Sequence[str]]


class Runs:
    def __init__(self, path: Path = RUNS) -> None:
        self.stored = read(path)

    def get(
        self,
        variant: str,
        datasets: Sequence[str],
        shots: Sequence[int],
        protocol: str = "few-shot",
        figure: str = "accuracy",
        seeds: int = SEEDS,
        backbone: str = PAIR,
    ) -> np.ndarray:
        """-> [datasets, shots, seeds, ...]."""
        runs = itertools.product(datasets, [variant], shots, range(seeds))
        found = np.array([self.stored[backbone, protocol, "test", *run][figure] for run in runs])
        return found.reshape(len(datasets), len(shots), seeds, *found.shape[1:])

    def best(self, variants: Sequence[str], datasets: Sequence[str], shots: Sequence[int]) -> np.ndarray:
        """The accuracies of the variant that did best on these very runs."""
        return max((self.get(variant, datasets, shots) for variant in variants), key=np.mean)

    def calibration_error(self, datasets: Sequence[str], shots: int) -> float:
        """Of all the datasets' test images together, as a mean over the draws."""
        excess, images = (self.get(OURS, datasets, [shots], figure=name).sum((0, 1)) for name in ("excess", "images"))
        return float(np.mean(100 * np.abs(excess).sum(1) / images))


def paired(differences: np.ndarray) -> str:
    """The mean, and Student's 95% interval over the draws. A figure that is the same in all has no interval."""
    by_seed = differences.mean((0, 1))
    margin = stats.sem(by_seed) * stats.t.ppf(0.975, len(by_seed) - 1)
    return f"{by_seed.mean():+z.1f}" + (f" ± {margin:.1f}" if varies(by_seed) else "")


def cells(values: Sequence[float] | np.ndarray, sign: str = "") -> list[str]:
    return [f"{value:{sign}z.1f}" for value in values]


def budgets(shots: Sequence[int]) -> list[str]:
    return [f"{count} shot{'s' * (count > 1)}" for count in shots]


def rivals(runs: Runs) -> Rows:
    everything = RIVALS | PROBES | OTHERS
    # On the research datasets fewer rivals ran, and the probe only with C = 1.
    fewer = RIVALS | {f"`{PROBE}`, both towers": [PROBE + UNSEARCHED]}
    groups = {
        "Practical": (PRACTICAL, FEW, everything),
        "New": (NEW, FEW, everything),
        "Design": (DESIGN, ALL, fewer),
        "Held out": (HELD_OUT, ALL, fewer),
    }
    rows = {name: [name] for name in (f"`{OURS}`", *everything, f"`{FROZEN}`")}
    for datasets, shots, measured in groups.values():
        ours = runs.get(OURS, datasets, shots)
        column = {f"`{OURS}`": f"{ours.mean():.1f}", f"`{FROZEN}`": f"{runs.get(FROZEN, datasets, shots).mean():.1f}"}
        for name, variants in measured.items():
            theirs = runs.best(variants, datasets, shots)
            column[name] = f"{theirs.mean():.1f} ({paired(ours - theirs)})"
        for name, row in rows.items():
            row.append(column.get(name, ""))
    yield ["Method", *groups]
    yield from rows.values()


def seven(runs: Runs) -> Rows:
    yield ["Dataset", "Frozen", *budgets(FEW), "Lead over its best logistic regression"]
    for name in SEVEN:
        ours, theirs = runs.get(OURS, [name], FEW), runs.best([*itertools.chain(*PROBES.values())], [name], FEW)
        yield [NAMES[name], *cells([runs.get(FROZEN, [name], FEW).mean(), *ours.mean((0, 2))]), paired(ours - theirs)]


def nine(runs: Runs) -> Rows:
    yield ["Dataset", "Frozen", *budgets(FEW), "Unlearned half, at worst", "Both halves", "Both halves, `rail`"]
    for name in NINE:
        frozen = runs.get(FROZEN, [name], [1], "halves", "unlearned", seeds=1).item()
        worst = runs.get(OURS, [name], ALL, "halves", "unlearned").mean((0, 2)).min() - frozen
        both = [runs.get(variant, [name], [16], "halves").mean() for variant in (OURS, "rail@few-shot")]
        accuracies = [runs.get(FROZEN, [name], ALL).mean(), *runs.get(OURS, [name], FEW).mean((0, 2))]
        yield [NAMES[name], *cells(accuracies), *cells([worst], "+"), *cells(both)]


def inbox(runs: Runs) -> Rows:
    def gains(datasets: Sequence[str], kind: str, shots: int) -> np.ndarray:
        return runs.get(OURS, datasets, [shots], f"inbox-{kind}") - runs.get(OURS, datasets, [shots])

    datasets = [name for name in NAMES if (PAIR, "inbox-even", "test", name, OURS, 1, 0) in runs.stored]
    ranked = sorted(datasets, key=lambda name: np.mean([gains([name], kind, n) for kind in INBOXES for n in (1, 4)]))
    yield ["Dataset", *INBOXES.values()]
    for name in (ranked[-1], ranked[0]):
        yield [
            NAMES[name],
            *(" / ".join(cells([gains([name], kind, n).mean() for n in (1, 4)], "+")) for kind in INBOXES),
        ]
    yield ["**All**", *(" / ".join(paired(gains(datasets, kind, n)) for n in (1, 4)) for kind in INBOXES)]


def collections(runs: Runs) -> Rows:
    def recall(variant: str, protocol: str, shots: int) -> np.ndarray:
        return runs.get(variant, SEVEN, [shots], protocol, "recall")

    rows = {
        "Mean recall with 50:1 class sizes": lambda variant: recall(variant, "unequal", 200),
        "Its change with 10% wrong labels, at 16 shots": lambda variant: (
            recall(variant, "wrong-labels", 16) - recall(variant, "few-shot", 16)
        ),
    }
    yield ["Collection", f"`{OURS}`", f"`{PROBE}`", "Our lead"]
    for name, figure in rows.items():
        ours, theirs = figure(OURS), figure(PROBE)
        yield [name, *cells([ours.mean(), theirs.mean()]), paired(ours - theirs)]
    for name in ("neu-steel", "seedlings"):
        ours, theirs = (runs.get(variant, [name], [200], seeds=1).item() for variant in (OURS, PROBE))
        yield [f"{NAMES[name]}, up to 200 photos a class", *cells([ours, theirs]), *cells([ours - theirs], "+")]


def calibration(runs: Runs) -> Rows:
    yield ["Test images", *budgets(FEW)]
    yield ["All sixteen datasets together", *cells([runs.calibration_error(tuple(NAMES), shots) for shots in FEW])]
    each = [[runs.calibration_error([name], shots) for shots in FEW] for name in NAMES]
    yield ["One dataset, on average", *cells(np.mean(each, axis=0))]
    yield ["One dataset, at worst", *cells(np.max(each, axis=0))]


def backbones(runs: Runs) -> Rows:
    yield ["Backbone", *budgets((1, 4)), "The pair's lead"]
    pair = runs.get(OURS, PRACTICAL, (1, 4))
    for name in (PAIR, "clip-vit-b16", "clip-vit-b32"):
        own = runs.get(OURS, PRACTICAL, (1, 4), backbone=name)
        yield [f"`{name}`", *cells(own.mean((0, 2))), "" if name == PAIR else paired(pair - own)]


def ablation(runs: Runs) -> Rows:
    yield ["Bindings", *budgets(FEW), "Change"]
    ours = runs.get(OURS, PRACTICAL, FEW)
    yield ["None", *cells(ours.mean((0, 2))), ""]
    for variant in dict.fromkeys(key[4] for key in runs.stored if key[4].startswith(f"{OURS};")):
        own = runs.get(variant, PRACTICAL, FEW)
        yield [f"`{variant.partition('; ')[2]}`", *cells(own.mean((0, 2))), paired(own - ours)]


def rejection(runs: Runs) -> Rows:
    columns = {
        "own": "Its own classes",
        "others": "Other datasets",
        "alike": "Unlearned classes",
        "twin": "The closest of those",
        "taught": "That one, once taught",
        "own_taught": "Its own classes then",
    }
    yield ["Learned", *columns.values()]
    rows = {"The nine research datasets": NINE}
    for title, datasets in (rows | {NAMES[name]: [name] for name in SEVEN}).items():
        yield [title, *(f"{runs.get(OURS, datasets, [16], 'rejection', key).mean():.0f}" for key in columns)]


def tables(runs: Runs) -> dict[str, str]:
    made = {make.__name__: make(runs) for make in (rivals, seven, nine, inbox, collections, calibration)}
    made |= {make.__name__: make(runs) for make in (backbones, ablation, rejection)}
    return {name: markdown(rows) for name, rows in made.items()}


def markdown(rows: Rows) -> str:
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---", *["--:"] * (len(header) - 1)], *body])


if __name__ == "__main__":
    made = tables(Runs())
    for path in PAGES:
        page = path.read_text(encoding="utf-8")
        own = {name: table for name, table in made.items() if f"<!-- {name} -->" in page}
        path.write_text(filled(page, own), encoding="utf-8")
