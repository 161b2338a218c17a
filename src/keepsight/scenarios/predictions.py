"""The `evaluate` stage's output: every image's prediction, by the method and by the frozen model."""

from dataclasses import dataclass
from pathlib import Path

from keepsight.storage import Array, Format, read_arrays, write_arrays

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


@dataclass(frozen=True)
class Evaluation:
    downstream: Predictions
    upstream: dict[str, Predictions]
    passes: dict[str, int]  # per tower

    def save(self, folder: Path) -> None:
        groups = {"downstream": self.downstream} | {f"upstream/{name}": one for name, one in self.upstream.items()}
        arrays = {f"{group}/{key}": array for group, one in groups.items() for key, array in vars(one).items()}
        write_arrays(folder / ARRAYS_FILE, {name: array.astype("int32") for name, array in arrays.items()})
        EVALUATION.write(folder / INFO_FILE, {"upstream": list(self.upstream), "passes": self.passes})

    @classmethod
    def load(cls, folder: Path) -> "Evaluation":
        info, arrays = EVALUATION.read(folder / INFO_FILE), read_arrays(folder / ARRAYS_FILE)

        def group(prefix: str) -> Predictions:
            return Predictions(**{key: arrays[f"{prefix}/{key}"] for key in Predictions.__dataclass_fields__})

        return cls(group("downstream"), {name: group(f"upstream/{name}") for name in info["upstream"]}, info["passes"])
