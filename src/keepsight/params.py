"""The schema of `params.yaml`, which says what runs. The file's comments explain each key."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    model_validator,
)
from yaml import YAMLError

from keepsight import yaml_reader
from keepsight.distributed.memory import Memory
from keepsight.errors import KeepsightError, brief, unknown
from keepsight.pictures.rendering import Kind, Rendering

MOST_TASKS = 1000
# They say how the work is spread. Like the device, they change only its rounding, so no stage depends on them.
RESOURCES = ("processes", "micro_batch", "checkpointing")
# The params.yaml of an earlier release lacks them, and then they take their defaults.
LATER_KEYS = (
    *RESOURCES,
    "score_after",
    "appending",
    "edits",
    "score_ahead",
    "changes",
    "matches",
    "preparation",
    "value_range",
    "shots_seed",
    "classes_order",
    "classes_seed",
    "prompts",
    "settings",
    "tagging",
    "unlabelled",
    "strangers",
)
USUAL_SEED = 1993  # of a class order
_CHANGING = "the class_incremental scenario only, and tags after `keepsight use --tagging own`"


def checked_name(name: str) -> str:
    """Dataset names become folder names and words of a shell command, so they stay plain."""
    if not re.fullmatch(r"\w([\w.-]{0,62}\w)?", name):
        raise ValueError("a dataset name has up to 64 letters, digits and '_', with '-' or '.' inside")
    return name


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


def _checked_prompts(prompts: object) -> object:
    is_list = isinstance(prompts, list) and all(isinstance(name, str) and "{}" not in name for name in prompts)
    if not (is_list or prompts in ("dataset", "method") or (isinstance(prompts, str) and "{}" in prompts)):
        raise ValueError("it should be dataset, method, a list of methods, or a template with {} for the class name")
    return prompts


def _bindings_of(settings: Mapping[str, Any], owner: str = "") -> list[str]:
    """`dvc exp run -S +settings.Head.width=8` nests the setting under its class."""
    bindings = []
    for name, value in settings.items():
        if isinstance(value, Mapping) and name[:1].isupper():
            bindings += _bindings_of(value, f"{owner}{name}.")
        else:
            bindings.append(f"{owner}{name} = {value!r}")
    return bindings


def setting_of(binding: str) -> str:
    """The name of the setting that a binding sets, without its class."""
    return str(binding).partition("=")[0].strip().rpartition(".")[2]


Shuffle = Literal["shuffled", "pcg64", "python"]
SHUFFLES: tuple[Shuffle, ...] = get_args(Shuffle)
Scenario = Literal["class_incremental", "multi_label", "generation"]
SCENARIOS: tuple[Scenario, ...] = get_args(Scenario)
Name = Annotated[str, AfterValidator(checked_name)]
Count = Annotated[int, BeforeValidator(_not_boolean), Field(gt=0)]
Finite = Annotated[float, BeforeValidator(_not_boolean), Field(allow_inf_nan=False)]
Natural = Annotated[int, BeforeValidator(_not_boolean), Field(ge=0, lt=2**32)]


class Link(BaseModel):
    """A task, and the one whose checkpoint it starts from. DVC cannot work out `id - 1` itself."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    id: int
    after: int


ClassName = Annotated[str, BeforeValidator(lambda one: str(one) if type(one) is int else one), Field(pattern=r"\S")]


class Edit(BaseModel):
    """One task that changes the classes. Its parts apply in the order of these fields."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    after: Name  # the learned dataset that it follows
    correct: list[tuple[Name, str, ClassName | None]] = []  # a dataset, an image, and its class or None to drop it
    merge: list[tuple[ClassName, ClassName]] = []  # a class, and the one that takes its images
    rename: list[tuple[ClassName, ClassName]] = []
    remove: list[ClassName] = []
    # `keepsight use` adds these two: each corrected photo's pixel digest, and that all it names was there.
    pixels: list[Annotated[str, Field(pattern="^[0-9a-f]{32}$")]] = Field([], repr=False)
    checked: bool = Field(False, repr=False)
    # `keepsight teach` notes what else it did in the same change: the append of `after`, and sets of strangers.
    with_append: bool = Field(default=False, repr=False)
    strangers: list[Name] = Field(default=[], repr=False)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.pixels and len(self.pixels) != len(self.correct):
            raise ValueError("`pixels` needs one digest for each entry of `correct`, or none at all")
        return self

    def described(self) -> str:
        phrases = [
            *([f"correct {len(self.correct)} label(s)"] if self.correct else []),
            *(f"merge {name} into {target}" for name, target in self.merge),
            *(f"rename {name} to {new}" for name, new in self.rename),
            *(f"remove {name}" for name in self.remove),
            *(f"reject {name}" for name in self.strangers),
        ]
        return brief(phrases, 8) or "change nothing"


class Match(BaseModel):
    """The user's word on one class of an appended dataset. With neither of the last two, it is a new class."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    dataset: Name
    id: ClassName
    same_as: ClassName | None = None
    skip: bool = False


def chain(tasks: int) -> list[dict[str, int]]:
    return [{"id": task + 1, "after": task} for task in range(tasks)]


class Params(BaseModel):
    """The defaults are what a preset gets for the keys that it leaves out."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    scenario: Scenario = "class_incremental"
    backbone: str = "clip-vit-b16"
    image_size: Count | None = None
    precision: Literal["float32", "bfloat16", "int8"] = "float32"
    preparation: Kind = "crop"
    value_range: Annotated[list[Finite], Field(min_length=2, max_length=2)] | None = None

    downstream: Name
    appended: list[Name] = []
    appending: Literal["apart", "update"] = "apart"
    matches: list[Match] = []
    edits: list[Edit] = []
    unlabelled: list[Name] = []
    strangers: list[Name] = []
    upstream: list[Name] = []
    pool: Literal["dfa-cil"] | None = None

    shots: Count | None = None
    test_shots: Count | None = None
    upstream_budget: Count | None = None
    sample_seed: Natural = 0
    shots_seed: Natural | None = None
    scored_on: Literal["test", "validation"] = "test"
    score_after: Literal["every", "last"] = "every"
    score_ahead: bool = True
    tagging: Literal["paper", "own"] = "paper"

    tasks: list[Link]
    changes: list[Link] = []
    base: Natural = 0
    classes: Count | Literal["half"] | None = None
    classes_order: Literal["label"] | Shuffle = "label"
    classes_seed: Natural = USUAL_SEED
    order: Literal["label"] | Shuffle | list[int | str] = "label"
    order_seed: Natural = USUAL_SEED
    prompts: Annotated[str | list[str], BeforeValidator(_checked_prompts)] = "dataset"

    method: str = "dfa-moe"
    tuning: str = "paper"
    bindings: list[str] = []
    settings: dict[str, JsonValue] = {}
    seed: Natural = 0

    distance: Literal["nearest", "transport"] = "nearest"
    beta: Annotated[float, BeforeValidator(_not_boolean), Field(gt=0, allow_inf_nan=False)] = 1.0

    processes: Count = 1
    micro_batch: Count | None = None
    checkpointing: bool = False

    @property
    def memory(self) -> Memory:
        return Memory(self.micro_batch, self.checkpointing)

    @property
    def rendering(self) -> Rendering:
        return Rendering.of({"preparation": self.preparation, "value_range": self.value_range})

    @property
    def own_bindings(self) -> list[str]:
        """`bindings`, and then `settings`. Of two for one setting, the later one counts."""
        return [*self.bindings, *_bindings_of(self.settings)]

    @property
    def all_bindings(self) -> list[str]:
        """They start with the protocol's prompt, unless the method keeps its own."""
        prompts = self.prompts
        if isinstance(prompts, list):
            prompts = "method" if self.method in prompts else "dataset"
        if prompts == "method" or self.scenario == "generation":
            return self.own_bindings
        template = None if prompts == "dataset" else prompts
        return [f"prompt_template = {template!r}", *self.own_bindings]

    @property
    def learned(self) -> list[str]:
        return [self.downstream, *self.appended]

    @property
    def task_count(self) -> int:
        return len(self.tasks) + sum(link.id - link.after for link in self.changes)

    @property
    def downstream_tasks(self) -> int:
        return self.task_count - len(self.appended) - len(self.edits)

    @property
    def looks_ahead(self) -> bool:
        """Whether appended datasets may be scored before they are learned. Those that are kept apart always are."""
        return self.score_ahead or self.appending == "apart"

    @property
    def fits_thresholds(self) -> bool:
        """Whether the run is a tagger for one's own photos, and not a paper's multi-label protocol."""
        return self.tagging == "own" and self.scenario == "multi_label"

    @property
    def takes_changes(self) -> bool:
        """Whether known classes can get more photos, and be edited."""
        return self.fits_thresholds or self.scenario == "class_incremental"

    @property
    def datasets(self) -> list[str]:
        return [*self.learned, *self.upstream]

    @property
    def photo_sets(self) -> list[str]:
        """The datasets that are used without their classes."""
        return [*self.unlabelled, *self.strangers]

    def only(self, keys: Collection[str] | None) -> "Params":
        """A copy that has these keys and the resources, so that a stage cannot read what it does not depend on."""
        if keys is None:
            return self
        copy = _Declared.model_construct(**vars(self))
        for key in vars(self).keys() - {*keys, *RESOURCES}:
            del vars(copy)[key]
        return copy

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.tasks or [link.model_dump() for link in self.tasks] != chain(len(self.tasks)):
            raise ValueError("`tasks` must run {id: 1, after: 0}, {id: 2, after: 1}, ... Use `keepsight use --tasks N`")
        if self.changes:
            self._check_changes()
        if self.downstream_tasks < 1:
            raise ValueError("`tasks` needs one entry for each appended dataset and each edit, and at least one more")
        if strangers := [edit.after for edit in self.edits if edit.after not in self.learned]:
            raise ValueError(f"an edit comes after {strangers[0]}, which is not learned")
        if (self.edits or self.appending == "update") and not self.takes_changes:
            raise ValueError(f"`edits` and `appending: update` serve {_CHANGING}")
        if twice := sorted({name for name in self.datasets if self.datasets.count(name) > 1}):
            raise ValueError(f"name {brief(twice)} only once among `downstream`, `appended` and `upstream`")
        if twice := sorted({name for name in self.photo_sets if [*self.datasets, *self.photo_sets].count(name) > 1}):
            raise ValueError(f"{brief(twice)} is among `unlabelled` or `strangers`, and so can have no other part")
        if self.photo_sets and self.scenario != "class_incremental":
            raise ValueError("`unlabelled` and `strangers` serve photos with one label. Set both to []")
        if self.value_range and not (self.preparation == "whole" and self.value_range[0] < self.value_range[1]):
            raise ValueError("`value_range` gives black and then a higher white, and needs `preparation: whole`")
        if "{}" in self.prompts and self.scenario == "generation":
            raise ValueError("a template in `prompts` words class names, and a model that writes text has none")
        if self.precision == "int8" and self.scenario == "generation":
            raise ValueError("`precision: int8` serves models that classify, and no model that writes text")
        if self.score_after == "last" and self.scenario != "class_incremental":
            raise ValueError("`score_after: last` serves the class_incremental scenario only")
        return self

    def _check_changes(self) -> None:
        link, *others = self.changes
        if others or link.after != len(self.tasks) or link.id <= link.after or self.downstream_tasks > link.after:
            raise ValueError(
                "`changes` must have one entry, such as {id: 7, after: 1}, that goes on from the last of `tasks` and "
                "covers only appended datasets and edits. Make changes with `keepsight use`"
            )
        if not self.takes_changes:
            raise ValueError(f"`changes` serves {_CHANGING}")
        if self.appended and self.looks_ahead:
            raise ValueError(
                "`changes` cannot score ahead, as `score_ahead: true` and `appending: apart` ask. "
                "Choose that with `keepsight use --score-ahead`"
            )


class _Declared(Params):
    def __getattr__(self, key: str) -> Any:
        if key in Params.model_fields:
            raise KeepsightError(f"This stage reads `{key}`, so list that among its params in dvc.yaml.")
        raise AttributeError(key)


def read_document(path: Path) -> Any:
    """The file's keys and values, as DVC reads them."""
    try:
        document = yaml_reader.parse(path.read_bytes())
    except YAMLError as error:
        raise KeepsightError(yaml_reader.explained(error, path.name)) from error
    if not isinstance(document, Mapping):
        raise KeepsightError(f"{path.name} must hold `key: value` lines.")
    return document


def read_values(path: Path) -> dict[str, Any]:
    """Those of a params.yaml. One from a release up to 0.4.0 gets the values under which it means what it meant."""
    values = dict(read_document(path))
    if "classes_order" not in values:
        if values.get("order") not in SHUFFLES:
            values["order_seed"] = USUAL_SEED
        elif values.get("classes") is not None:
            values |= {"classes_order": values["order"], "classes_seed": values.get("order_seed", USUAL_SEED)}
    return {"prompts": "method"} | values


def validate(values: Mapping[str, Any]) -> Params:
    for key in values:
        if key not in Params.model_fields:
            raise unknown("key in params.yaml", key, Params.model_fields)
    try:
        return Params.model_validate(dict(values))
    except ValidationError as error:
        fault = error.errors()[0]
        reason = fault["msg"].removeprefix("Value error, ")
        if not fault["loc"]:
            raise KeepsightError(f"params.yaml: {reason}.") from error
        key = str(fault["loc"][0])
        if key == "bindings":
            reason = "it should be a list of texts, such as ['lr_e2 = 1e-3']"
        if key == "settings":
            reason = "it should hold names with their values, such as {lr_e2: 1e-3}"
        raise KeepsightError(f"params.yaml: `{key}` cannot be {fault['input']!r}: {reason}.") from error


def load(path: Path) -> Params:
    document = read_values(path)
    params = validate(document)
    if missing := [key for key in Params.model_fields if key not in document and key not in LATER_KEYS]:
        raise KeepsightError(f"params.yaml lacks {brief(missing)}. `keepsight use` adds missing keys.")
    return params
