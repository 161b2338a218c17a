"""The steps in a project's life. Each gives its usage, and that of the plain script if there is one."""

import shutil

from benchmarks.interfaces import plain
from benchmarks.interfaces.case import Case
from benchmarks.interfaces.inputs import CAPTIONS, NAMES
from benchmarks.interfaces.meter import Usage, apart, run_module
from keepsight.commands.project.tools import git

Sides = tuple[Usage, Usage | None]


def init(case: Case) -> Sides:
    apart(run_module, case.root, ("keepsight", "init", case.project))
    return {}, None


def add(case: Case) -> Sides:
    learned = case.batch("learned")
    return case.keepsight(["add", "photos", learned.photos]), case.plain("add", learned.listing)


def use(case: Case) -> Sides:
    preset = []
    if case.scenario != CAPTIONS:
        preset = ["classifier", *(["--precision", case.setup.precision] if case.setup.precision else [])]
    choices = ["--downstream", "photos", "--backbone", case.backbone, "--tasks", case.size.tasks]
    return case.keepsight(["use", *preset, *choices]), None


def repro(case: Case) -> Sides:
    """A whole run, in a copy of the project. The plain script is that of `run`."""
    twin = shutil.copytree(case.project, case.root / "twin")
    return case.dvc(twin, "repro"), None


def run(case: Case) -> Sides:
    ours = case.keepsight(["run"])
    return ours, None if case.scenario == CAPTIONS else case.plain_on("fit", "learned", case.size.tasks)


def run_again(case: Case) -> Sides:
    return case.keepsight(["run"]), None


def status(case: Case) -> Sides:
    return case.keepsight(["status"]), None


def predict(case: Case) -> Sides:
    ours = case.keepsight(["predict", case.batch("asked").photos, "--json"])
    return ours, None if case.scenario == CAPTIONS else case.plain_on("predict", "asked")


def evaluate(case: Case) -> Sides:
    return case.keepsight(["evaluate", case.batch("asked").photos]), case.plain_on("evaluate", "asked")


def validate(case: Case) -> Sides:
    return case.keepsight(["validate"]), case.plain("validate")


def export(case: Case) -> Sides:
    return case.keepsight(["export", case.root / "export"]), None


def export_onnx(case: Case) -> Sides:
    return case.keepsight(["export", case.root / "onnx", "--onnx"]), None


def serve(case: Case) -> Sides:
    return _served(case, "export")


def serve_onnx(case: Case) -> Sides:
    return _served(case, "onnx")


def review(case: Case) -> Sides:
    return case.reviewed(), None


def experiment(case: Case) -> Sides:
    """Another seed, so all tasks are learned again from the stored features."""
    git(case.project, "add", "--all")
    git(case.project, "commit", "--message", "A first run")
    ours = case.dvc(case.project, "exp", "run", "--set-param", "seed=1")
    return ours, None if case.scenario == CAPTIONS else case.plain("refit", case.size.tasks)


def compare(case: Case) -> Sides:
    return case.keepsight(["compare", "HEAD", "workspace", "--out", case.root / "table.html"]), None


def earlier_changes(case: Case) -> Sides:
    """Each is an append of ten photos."""
    if not case.size.changes:
        return {}, None
    commands = []
    for number in range(case.size.changes):
        lesson = case.setup.supply.batch(case.scenario, f"day{number}", classes=2, each=5)
        commands += [["add", f"day-{number}", lesson.photos], ["use", "--append", f"day-{number}"]]
    return case.keepsight(*commands, ["run"]), None


def teach(case: Case) -> Sides:
    """More photos of every class. A model that writes text takes them as an append."""
    photos = case.batch("lesson").photos
    if case.scenario == CAPTIONS:
        return case.keepsight(["add", "lesson", photos], ["use", "--append", "lesson"], ["run"]), None
    return case.keepsight(["teach", photos]), case.plain_on("teach", "lesson")


def edit(case: Case) -> Sides:
    changes = ["--remove", NAMES[0], "--rename", NAMES[1], "raw silk", "--merge", NAMES[2], NAMES[3]]
    return case.keepsight(["use", *changes], ["run"]), case.plain("refit")


def _served(case: Case, export: str) -> Sides:
    ours = case.served("keepsight", "serve", case.root / export, "--port", 0)
    if case.scenario == CAPTIONS:
        return ours, None
    return ours, case.served(plain.__name__, "serve", case.setup.plain_backbone)
