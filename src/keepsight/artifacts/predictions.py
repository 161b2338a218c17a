"""The `evaluate` stage's output: every image's prediction, by the method and by the frozen model."""

from dataclasses import dataclass, field
from pathlib import Path

from keepsight.artifacts.storage import Format, read_arrays, write_arrays
from keepsight.metrics.arrays import Array

EVALUATION = Format("keepsight-evaluation", 1)
INFO_FILE = "evaluation.json"
ARRAYS_FILE = "predictions.safetensors"
NO_ANSWER = -1  # the frozen prediction of a backbone without a text tower


@dataclass(frozen=True)
class Predictions:
    """Arrays of shape [N]."""

    ids: Array
    tasks: Array  # counted from 0; all 0 in an upstream set
    labels: Array
    method: Array
    frozen: Array

    def __getitem__(self, rows: Array) -> "Predictions":
        return Predictions(*(array[rows] for array in vars(self).values()))

    def accuracy(self) -> float:
        return 100 * int((self.method == self.labels).sum()) / len(self.labels)

    def frozen_accuracy(self) -> float | None:
        return None if NO_ANSWER in self.frozen else 100 * int((self.frozen == self.labels).sum()) / len(self.labels)


@dataclass(frozen=True)
class Evaluation:
    # "downstream" and "upstream/NAME"; the same images among all names, as "open" and "open/NAME";
    # "domain/NAME" and "across/NAME" where tasks are whole datasets, among its own names and among those of all tasks;
    # "novel", "halves/base" and "halves/novel" where some downstream classes are never learned.
    # Where the method has a prompt of its own, the frozen model gets that too, and "dataset_prompts" has its
    # predictions under the dataset's prompts.
    groups: dict[str, Predictions]
    passes: dict[str, int]  # per tower
    # The probability of each downstream answer, [N], for "method" and "frozen" if they give probabilities.
    confidence: dict[str, Array] = field(default_factory=dict)

    @property
    def downstream(self) -> Predictions:
        return self.groups["downstream"]

    @property
    def upstream(self) -> dict[str, Predictions]:
        return self.under("upstream")

    def under(self, kind: str) -> dict[str, Predictions]:
        """The groups called KIND/NAME, by name."""
        return {name.partition("/")[2]: one for name, one in self.groups.items() if name.startswith(f"{kind}/")}

    def save(self, folder: Path) -> None:
        arrays = {f"{group}/{key}": array for group, one in self.groups.items() for key, array in vars(one).items()}
        confidence = {f"confidence/{model}": array.astype("float32") for model, array in self.confidence.items()}
        write_arrays(folder / ARRAYS_FILE, {name: array.astype("int32") for name, array in arrays.items()} | confidence)
        info = {"upstream": list(self.upstream), "groups": list(self.groups), "passes": self.passes}
        EVALUATION.write(folder / INFO_FILE, info)

    @classmethod
    def load(cls, folder: Path) -> "Evaluation":
        info, arrays = EVALUATION.read(folder / INFO_FILE), read_arrays(folder / ARRAYS_FILE)
        names = info.get("groups", ["downstream", *(f"upstream/{name}" for name in info["upstream"])])
        fields = Predictions.__dataclass_fields__
        groups = {name: Predictions(*(arrays[f"{name}/{key}"] for key in fields)) for name in names}
        confidence = {key.partition("/")[2]: one for key, one in arrays.items() if key.startswith("confidence/")}
        return cls(groups, info["passes"], confidence)
