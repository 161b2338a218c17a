"""All that a trained model needs, whether it lies in a project or in an export."""

from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

from keepsight.artifacts import backbone_info, checkpoint, class_texts, export_digests, novelty
from keepsight.artifacts.novelty import Novelty
from keepsight.artifacts.record import Label
from keepsight.artifacts.storage import Format
from keepsight.errors import KeepsightError
from keepsight.metrics.arrays import Array
from keepsight.params import Scenario
from keepsight.pictures.rendering import Kind, Rendering

# Version 2 has no `preparation`, `value_range` or `thresholds`. Version 1 also has no `own_ids`, novelty/ or digests.
EXPORT = Format("keepsight-export", 3)
INFO_FILE = "keepsight.json"
GRAPH_FILE, PREPARATION_FILE = "model.onnx", "preparation.zip"
WEIGHTS = "weights"  # the folder of a graph's large tensors, in an export that holds only ONNX
# An export's folders.
BACKBONE, CHECKPOINT, CODE, NOVELTY, RECORD = (
    "backbone",
    "checkpoint",
    "code",
    "novelty",
    "record",
)  # an export's folders
_IN_EVERY_EXPORT = (class_texts.FILE, f"{BACKBONE}/{backbone_info.INFO_FILE}", f"{CHECKPOINT}/{checkpoint.INFO_FILE}")


@dataclass(frozen=True)
class About:
    scenario: Scenario
    image_size: int
    precision: str
    tasks: list[list[str]]  # each task's classes or topics
    templates: list[list[str]]  # each task's prompts. The first task's also serve names that were never learned.
    own_ids: list[str] = field(default_factory=list)  # each class's folder name or table value
    preparation: Kind = "crop"
    value_range: list[float] | None = None
    thresholds: list[float] | None = None  # for each tag, if the export was asked for others than the fitted ones

    @property
    def rendering(self) -> Rendering:
        return Rendering.of(vars(self))

    @property
    def names(self) -> list[str]:
        return [name for names in self.tasks for name in names]

    def labels(self) -> list[Label]:
        """What a user knows each class by: its own id, unless two datasets use one id for different classes."""
        has_ids = len(set(self.own_ids)) == len(self.names)
        return list(self.own_ids if has_ids else self.names)


@dataclass(frozen=True)
class Bundle:
    about: About
    texts: Array  # [C, D]: the frozen text tower's features of the learned classes
    backbone: Path
    checkpoint: Path
    code: Path  # where a user's own method modules lie
    novelty: Callable[[], Novelty | None]  # it is read or fitted when it is first needed
    digests: dict[str, str] | None = None  # of an export's files

    @classmethod
    def of_export(cls, folder: Path) -> "Bundle":
        about, digests = read_info(folder)
        if digests and is_only_a_graph(digests):
            raise KeepsightError(
                f"{folder} holds only an ONNX graph, which `keepsight serve` runs. For anything else, export the model "
                "without --onnx-only."
            )
        export_digests.require_present(folder, *digests or _IN_EVERY_EXPORT)
        try:
            texts = class_texts.load(folder)
        except KeyError as error:
            raise export_digests.damaged(folder / class_texts.FILE) from error
        stored_novelty = partial(novelty.load, folder / NOVELTY)
        return cls(about, texts, folder / BACKBONE, folder / CHECKPOINT, folder / CODE, stored_novelty, digests)

    def require_undamaged(self) -> None:
        """For an export. It reads every file."""
        if self.digests is None:
            export_digests.require_weights(self.backbone, self.checkpoint)
        else:
            export_digests.require_matching(self.backbone.parent, self.digests)


def read_info(folder: Path) -> tuple[About, dict[str, str] | None]:
    """What an export says of its model, and the digests of its files."""
    if not (folder / INFO_FILE).is_file():
        raise KeepsightError(f"{folder} has no {INFO_FILE}. Name a folder that `keepsight export` wrote.")
    info, digests = export_digests.unsealed(EXPORT.read(folder / INFO_FILE), folder / INFO_FILE)
    try:
        return About(**info), digests
    except TypeError as error:
        raise export_digests.damaged(folder / INFO_FILE) from error


def has_prepared_graph(files: Collection[str]) -> bool:
    """A graph of release 0.4.0 does not say how its images are prepared."""
    return GRAPH_FILE in files and PREPARATION_FILE in files


def is_only_a_graph(files: Collection[str]) -> bool:
    return GRAPH_FILE in files and f"{CHECKPOINT}/{checkpoint.INFO_FILE}" not in files


def seal(folder: Path, about: About, texts: Array | None) -> None:
    """The last step of writing an export, because its info holds the digests of whatever else is in the folder."""
    if texts is not None:
        class_texts.save(folder, texts)
    EXPORT.write(folder / INFO_FILE, export_digests.sealed(asdict(about), folder))


def is_only_an_export(folder: Path) -> bool:
    """Whether the folder is an export that lists its files, and holds no others and no edited model card."""
    try:
        files = EXPORT.read(folder / INFO_FILE)["files"]
    except (OSError, KeyError, KeepsightError):
        return False
    present = {
        path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.name != ".DS_Store" and path.is_file()
    }
    return present <= {INFO_FILE, *files} and not export_digests.is_card_edited(folder, files)
