"""The `keepsight` command. Each command imports what it needs, so that the light ones start quickly."""

import atexit
import csv
import gc
import io
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from keepsight import __version__
from keepsight.commands.options import daily, data, results, service
from keepsight.commands.options.tags import MinPrecision, MinRecall, Threshold, demand_of
from keepsight.data.spelling import spelling_key
from keepsight.errors import KeepsightError, exit_on_error

_IN_A_PROJECT = (
    "teach",
    "status",
    "evaluate",
    "add",
    "use",
    "run",
    "datasets",
    "fetch",
    "compare",
    "study",
    "predict",
    "export",
    "describe",
    "validate",
    "serve",
    "review",
)
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def keepsight(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Teach a vision-language model new classes, and measure what it forgets."""


@app.command()
def init(
    folder: Annotated[Path, Argument(metavar="DIR")],
    vendor: Annotated[bool, Option("--vendor", help="Copy the library into src/keepsight, to edit it.")] = False,
) -> None:
    """Make a ready Git and DVC project, with the starter data."""
    from keepsight.commands.init import create

    create(folder, vendor)
    print(f"Made a project in {folder}. There, run `keepsight teach PATH` on your photos, or `keepsight run`.")


@app.command()
def use(
    context: typer.Context,
    preset: Annotated[str | None, Argument(help="Start from this preset, not from the current params.")] = None,
    backbone: Annotated[str | None, Option(help="A catalogue name, or any open_clip model.")] = None,
    method: Annotated[str | None, Option(help="The name of a file in gin/.")] = None,
    downstream: Annotated[str | None, Option(help="The dataset to learn.")] = None,
    upstream: Annotated[str | None, Option(metavar="A,B", help="The datasets that measure zero-shot skill.")] = None,
    without: Annotated[str, Option(metavar="A,B", help="Upstream sets to leave out.")] = "",
    unlabelled: Annotated[str | None, Option(metavar="A,B", help="Datasets to learn from without labels.")] = None,
    strangers: Annotated[str | None, Option(metavar="A,B", help="Datasets of photos that belong to no class.")] = None,
    tasks: Annotated[int | None, Option(min=1, max=1000, help="Tasks to split the downstream set into.")] = None,
    append: Annotated[list[str] | None, Option(metavar="NAME", help="New classes, more photos, or both.")] = None,
    new_class: Annotated[list[str] | None, Option(metavar="ID", help="An appended class that is a new one.")] = None,
    same_class: Annotated[list[str] | None, Option(metavar="ID=CLASS", help="One that is a known class.")] = None,
    skip_class: Annotated[list[str] | None, Option(metavar="ID", help="One that is not to be learned.")] = None,
    moved: Annotated[str | None, Option(help="relabel or keep known photos that come under another class.")] = None,
    appending: Annotated[str | None, Option(help="update known classes, or keep each dataset's apart.")] = None,
    correct: Annotated[Path | None, Option(metavar="CSV", help="A table of `image` and `new_label`.")] = None,
    merge: Annotated[tuple[str, str] | None, Option(metavar="CLASS INTO", help="Join two classes.")] = None,
    rename: Annotated[tuple[str, str] | None, Option(metavar="OLD NEW", help="Give a class a new name.")] = None,
    remove: Annotated[list[str] | None, Option(metavar="CLASS", help="Forget a class and its images.")] = None,
    undo: Annotated[bool, Option("--undo", help="Take back the last append or edit, or what replaced them.")] = False,
    start_over: Annotated[bool, Option("--start-over", help="Set all appends and edits aside.")] = False,
    base: Annotated[int | None, Option(min=0, help="Classes in the first task; 0 for equal tasks.")] = None,
    shots: Annotated[int | None, Option(min=0, help="Training images a class; 0 for all.")] = None,
    test_shots: Annotated[int | None, Option(min=0, help="Scored images a class; 0 for all.")] = None,
    upstream_budget: Annotated[int | None, Option(min=0, help="Scored images per upstream set; 0 for all.")] = None,
    image_size: Annotated[int | None, Option(min=0, help="In pixels; 0 for the backbone's own.")] = None,
    preparation: Annotated[str | None, Option(help="whole pictures, or the papers' centre crop.")] = None,
    value_range: Annotated[
        tuple[float, float] | None, Option(metavar="BLACK WHITE", help="Of deep images; 0 0 lets them fix it.")
    ] = None,
    order: Annotated[str | None, Option(help="label, shuffled, pcg64, python, or classes as A,B,C.")] = None,
    order_seed: Annotated[int | None, Option(min=0, help="The seed of a shuffled order.")] = None,
    shots_seed: Annotated[int | None, Option(min=0, help="Draws other training images, and no other test set.")] = None,
    prompts: Annotated[str | None, Option(help="dataset, method, or a template such as 'a photo of a {}.'")] = None,
    scored_on: Annotated[str | None, Option(help="test, or validation while choosing settings.")] = None,
    score_after: Annotated[str | None, Option(help="every task, or only the last, which is faster.")] = None,
    score_ahead: Annotated[bool | None, Option(help="Score appended datasets before they are learned too.")] = None,
    tagging: Annotated[str | None, Option(help="own for fitted thresholds on all photos, or paper.")] = None,
    tuning: Annotated[str | None, Option(help="auto to fit the data, paper, small, few-shot or x-tail.")] = None,
    precision: Annotated[str | None, Option(help="float32, bfloat16 or int8.")] = None,
    seed: Annotated[int | None, Option(min=0, help="The seed of training.")] = None,
    processes: Annotated[int | None, Option(min=1, help="One for each GPU.")] = None,
    micro_batch: Annotated[int | None, Option(min=0, help="Images in a tower at once; 0 for a whole batch.")] = None,
    checkpointing: Annotated[bool | None, Option(help="Keep less for the backward pass, and work more.")] = None,
    bind: Annotated[list[str] | None, Option(metavar="'GIN BINDING'", help="Such as 'lr_e2 = 1e-3'.")] = None,
) -> None:
    """Check a choice and write it into params.yaml. Runs nothing."""
    from keepsight.commands.project.choice import choice_of
    from keepsight.commands.project.tools import find_project
    from keepsight.commands.use import use

    print(use(find_project(), choice_of(context.params)))


@app.command()
def run(
    until: Annotated[str | None, Option(metavar="STAGE", help="Run only what this stage of dvc.yaml needs.")] = None,
) -> None:
    """Do what `dvc repro` does, in one process and much faster."""
    from keepsight.commands.project.tools import find_project
    from keepsight.commands.run import in_project

    in_project(layout := find_project(), until)
    if until in (None, "report"):
        print(f"\n{(layout.results / 'summary.txt').read_text(encoding='utf-8')}")
        print(f"The report: {os.path.relpath(layout.results / 'report.html')}")


@app.command()
def scr(
    metric_path: Annotated[Path, Option(help="JSON Lines of zero-shot accuracies, as results/metrics.json.")],
    sim_json: Annotated[Path, Option(help="The similarity matrix, as results/similarity.json.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON, with the summary's keys.")] = False,
) -> None:
    """Work out SCR from two files: ours, or those of the DFA-MoE code."""
    from keepsight.artifacts.scr_files import scr_from_files
    from keepsight.report.text import number

    scores = scr_from_files(metric_path, sim_json)
    lines = [f"{key:<17}{number(value, signed=True):>7}" for key, value in scores.items()]
    print(json.dumps(scores) if as_json else "\n".join(lines))


@app.command()
def predict(
    images: Annotated[list[Path], Argument(metavar="IMAGE...", help="Files or folders.")],
    model: Annotated[Path | None, Option(metavar="DIR", help="An export; by default this project's last run.")] = None,
    classes: Annotated[str | None, Option(metavar="A,B", help="Any names; by default the learned ones.")] = None,
    question: Annotated[str, Option(help="For a model that writes text; without it, it captions.")] = "",
    top: Annotated[int | None, Option(metavar="K", min=1, help="Also the K likeliest classes.")] = None,
    reject: Annotated[bool, Option("--reject", help="Give no label to an image of none of the classes.")] = False,
    reject_rate: Annotated[
        float | None, Option(metavar="SHARE", help="How many known images it may turn away; by default 0.05.")
    ] = None,
    threshold: Threshold = None,
    min_precision: MinPrecision = None,
    min_recall: MinRecall = None,
    trust_code: Annotated[bool, Option("--trust-code", help="Let an export run its own Python.")] = False,
    as_json: Annotated[
        bool, Option("--json", help="Print a list with `path` and `label`, `labels` or `text`.")
    ] = False,
) -> None:
    """Label or caption images."""
    from keepsight.commands.export import ask_last_run
    from keepsight.commands.project.tools import find_project
    from keepsight.data.readers.listing import nfc
    from keepsight.inference.model import Model, of_export

    names = None if classes is None else _names(classes)

    def ask(loaded: Model) -> list[dict[str, Any]]:
        rejecting = reject if reject_rate is None else reject_rate
        demand = demand_of(threshold, min_precision, min_recall)
        return loaded.predict(images, names, question, top=top, reject=rejecting, novelty=as_json, **demand)

    if model:
        answers = ask(of_export(model, trust_code, is_brief=True))
    else:
        answers = ask_last_run(find_project(), lambda run: ask(Model(run.bundle, trust_code=True, is_brief=True)))
    if unread := sum("error" in one for one in answers):
        print(f"warning: {unread} image(s) cannot be read. Their rows say why.", file=sys.stderr)
    if as_json:
        print(json.dumps(answers))
        return
    for one in answers:
        print(nfc(one["path"]), *_cells(one), sep="\t")


def _names(classes: str) -> list[str]:
    """A line break parts names as a comma does, so that `--classes "$(cat classes.txt)"` works."""
    try:
        rows = list(csv.reader(io.StringIO(classes, newline=None), skipinitialspace=True))
    except csv.Error as error:
        raise KeepsightError(f"--classes cannot be read as names between commas: {error}.") from error
    return [name.strip() for row in rows for name in row if name.strip()]


def _cells(answer: dict[str, Any]) -> list[str]:
    if "error" in answer:
        return [f"(error: {answer['error']})"]
    if "label" not in answer:
        return [", ".join(answer["labels"]) if "labels" in answer else answer["text"]]
    likeliest = [f"{one['label']} {one['probability']:.2f}" for one in answer.get("top", ())]
    cells = [answer["label"] or "(none of the classes)", *likeliest]
    if answer.get("id") and spelling_key(answer["id"]) != spelling_key(answer["label"]):
        cells.append(f"id {answer['id']}")
    return cells


@app.command()
def validate(
    folds: Annotated[int, Option(min=2, max=100, help="Into how many parts the images are split.")] = 5,
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Cross-validate the last run's method, which says more than one split when photos are few."""
    from keepsight.commands import validate
    from keepsight.commands.project.tools import find_project

    found = validate.validate(find_project(), folds)
    print(json.dumps(found) if as_json else validate.described(found))


@app.command()
def export(
    folder: Annotated[Path, Argument(metavar="DIR")],
    onnx: Annotated[bool, Option("--onnx", help="Add model.onnx and classes.txt, which need no torch.")] = False,
    int8: Annotated[bool, Option("--int8", help="As --onnx, with the image tower in 8 bits.")] = False,
    onnx_only: Annotated[bool, Option("--onnx-only", help="Write only what `serve` needs to run the graph.")] = False,
    update_of: Annotated[
        Path | None, Option(metavar="DIR", help="As --onnx-only, without the weights that this earlier export has.")
    ] = None,
    replace: Annotated[bool, Option("--replace", help="Take the place of an earlier export in DIR.")] = False,
    last_run: Annotated[bool, Option("--last-run", help="Export it also if it lacks pending changes.")] = False,
    all_photos: Annotated[bool, Option("--all-photos", help="Let it learn the test photos too.")] = False,
    thumbnails: Annotated[bool, Option(help="Show the test photos that it got wrong in the model card.")] = True,
    threshold: Threshold = None,
    min_precision: MinPrecision = None,
    min_recall: MinRecall = None,
) -> None:
    """Write the last run's model as a folder that loads without the project."""
    from keepsight.commands.export import export
    from keepsight.commands.project.tools import find_project

    demand = demand_of(threshold, min_precision, min_recall)
    content: dict[str, Any] = {"all_photos": all_photos, "thumbnails": thumbnails}
    graph: dict[str, Any] = {"onnx": onnx, "int8": int8, "onnx_only": onnx_only, "update_of": update_of}
    export(find_project(), folder, replacing=replace, without_pending=last_run, demand=demand, **content, **graph)
    use = "Use it with `keepsight serve`." if onnx_only else "Use it with `keepsight predict --model`."
    if update_of:
        use = f"Copy its files over those of {update_of}."
    print(f"Exported to {folder}. Its README.md is the model card. {use}")


@app.command()
def describe(
    images: Annotated[int, Option(min=1, help="Training images, and so descriptions, a class.")] = 5,
    captioner: Annotated[str, Option(help="A backbone that writes text.")] = "smolvlm-256m",
    out: Annotated[Path | None, Option(metavar="FILE", help="By default gin/<downstream>.json.")] = None,
) -> None:
    """Have a captioner describe the classes that are to be learned, for AREA."""
    from keepsight.commands.describe import Request, describe
    from keepsight.commands.project.tools import find_project
    from keepsight.params import load

    layout = find_project()
    params = load(layout.params)
    out = (out or layout.root / "gin" / f"{params.downstream}.json").absolute()
    describe(layout, params, Request(captioner, images, out))
    print(f"Wrote {out}.")
    if out.is_relative_to(layout.root / "gin"):
        binding = f"descriptions = {json.dumps(out.relative_to(layout.root).as_posix())}"
        print(f"Use it with: keepsight use --method area --bind {shlex.quote(binding)}")


@app.command()
def bench(
    as_json: Annotated[bool, Option("--json", help="Print JSON, with a key for each row.")] = False,
    only: Annotated[list[str] | None, Option(metavar="ROW", help="Such as encode_of_limit.")] = None,
    skip_float32: Annotated[bool, Option("--skip-float32", help="Run each baseline at our precision only.")] = False,
) -> None:
    """Time whole commands against plain open_clip loops. It can take an hour on two CPU cores."""
    from keepsight.commands.bench import suite

    result = suite.measure(only or (), also_float32=not skip_float32)
    print(json.dumps(result, indent=1) if as_json else suite.render(result))


@app.command()
def check_gpu(
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    contracts: Annotated[bool, Option(help="Hold every method to its contract on the card.")] = True,
    timings: Annotated[bool, Option(help="Time encoding and a training step beside open_clip.")] = True,
) -> None:
    """Check that every method works on this CUDA card, and time it. It needs no project and no network."""
    from keepsight.commands.bench import gpu

    result = gpu.check(contracts, timings)
    print(json.dumps(result, indent=1) if as_json else gpu.render(result))
    raise typer.Exit(int(bool(gpu.faults(result))))


@app.command()
def refresh() -> None:
    """Bring this project up to the installed release, and keep your edits."""
    from keepsight.commands.project.tools import find_project
    from keepsight.commands.refresh import refresh

    report, has_conflicts = refresh(find_project())
    print(report)
    raise typer.Exit(int(has_conflicts))


for command in (*daily.COMMANDS, *data.COMMANDS, *results.COMMANDS, *service.COMMANDS):
    app.command()(command)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # names that the terminal cannot show
    # Importing torch makes a million objects. Looking for cycles among them would slow every start and end.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    with exit_on_error():
        if sys.argv[1:2] and sys.argv[1] in _IN_A_PROJECT:
            _hand_over()
        app()


def _hand_over() -> None:
    """In a project that `init --vendor` made, its own copy of the library runs the command."""
    from keepsight.commands.project.tools import find_project, with_own_copy

    try:
        root = find_project().root
    except KeepsightError:
        return
    from keepsight.pipeline import release

    if release.has_another_copy(root) and (root / release.PIN_FILE).is_file():
        sys.exit(subprocess.call([sys.executable, "-m", "keepsight", *sys.argv[1:]], env=with_own_copy(root)))
