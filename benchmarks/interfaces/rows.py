"""The rows of the table: which step is timed, in which scenarios, and what is ten times as large."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp

from benchmarks.interfaces import commands, estimators
from benchmarks.interfaces.case import Case, Setup, Size
from benchmarks.interfaces.commands import Sides
from benchmarks.interfaces.inputs import CLASSES, LABEL, SCENARIOS, TAGS

Step = Callable[[Case], Sides]
GROWTH = 10
MORE_IMAGES, MORE_CLASSES, MORE_TASKS = Size(images=GROWTH), Size(classes=GROWTH * CLASSES), Size(tasks=GROWTH)
WITH_CLASSES = (LABEL, TAGS)


@dataclass(frozen=True)
class Row:
    step: Step
    scenarios: tuple[str, ...] = SCENARIOS
    large: Size = MORE_IMAGES
    small: Size = field(default_factory=Size)


# In the order of a project's life. A later row finds what the earlier ones have changed.
ROWS = {
    "add": Row(commands.add),
    "use": Row(commands.use),
    "dvc-repro": Row(commands.repro),
    "run": Row(commands.run),
    "run-classes": Row(commands.run, WITH_CLASSES, MORE_CLASSES),
    "run-tasks": Row(commands.run, large=MORE_TASKS),
    "run-again": Row(commands.run_again),
    "status": Row(commands.status),
    "predict": Row(commands.predict),
    "evaluate": Row(commands.evaluate, WITH_CLASSES),
    "validate": Row(commands.validate, WITH_CLASSES),
    "export": Row(commands.export),
    "export-onnx": Row(commands.export_onnx, WITH_CLASSES),
    "serve": Row(commands.serve),
    "serve-onnx": Row(commands.serve_onnx, WITH_CLASSES),
    "review": Row(commands.review, WITH_CLASSES),
    "dvc-exp-run": Row(commands.experiment),
    "compare": Row(commands.compare),
    "teach": Row(commands.teach),
    "teach-classes": Row(commands.teach, (LABEL,), MORE_CLASSES),
    "teach-changes": Row(commands.teach, (LABEL,), Size(changes=GROWTH * 2), Size(changes=2)),
    "edit": Row(commands.edit, WITH_CLASSES),
    ".fit": Row(estimators.fit, WITH_CLASSES),
    ".fit-classes": Row(estimators.fit, WITH_CLASSES, MORE_CLASSES),
    ".fit-tasks": Row(estimators.fit, WITH_CLASSES, MORE_TASKS),
    ".predict": Row(estimators.predict, WITH_CLASSES),
    ".edit": Row(estimators.edit, WITH_CLASSES),
    ".save": Row(estimators.save, WITH_CLASSES),
}
# The step that must come first. For any other, it is the run.
_AFTER: dict[Step, Step | None] = {
    commands.init: None,
    commands.add: commands.init,
    commands.use: commands.add,
    commands.repro: commands.use,
    commands.run: commands.use,
    commands.serve: commands.export,
    commands.serve_onnx: commands.export_onnx,
    commands.compare: commands.experiment,
    commands.teach: commands.earlier_changes,
    estimators.fit: None,
    **dict.fromkeys([estimators.predict, estimators.edit, estimators.save], estimators.fit),
}


class Measurer:
    """It takes each step once in each case, and first those that the step needs."""

    def __init__(self, setup: Setup, scenario: str, root: Path) -> None:
        self._setup, self._scenario, self._root = setup, scenario, root
        self._cases: dict[Size, Case] = {}
        self._taken: dict[tuple[Size, Step], Sides] = {}

    def measure(self, row: Row) -> dict[str, dict[str, object]]:
        found = {}
        for name, size in {"small": row.small, "large": row.large}.items():
            ours, plain = self._take(row.step, size)
            found[name] = {"keepsight": ours, "plain": plain}
        return found

    def _take(self, step: Step, size: Size) -> Sides:
        if size not in self._cases:
            self._cases[size] = Case(self._setup, self._scenario, size, Path(mkdtemp(dir=self._root)))
        if (size, step) not in self._taken:
            if earlier := _AFTER.get(step, commands.run):
                self._take(earlier, size)
            self._taken[size, step] = step(self._cases[size])
        return self._taken[size, step]
