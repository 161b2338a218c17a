"""What every stage script does around its work, whether DVC started it or `keepsight run` did."""

import json
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from functools import partial
from pathlib import Path

from keepsight.artifacts.layout import Layout
from keepsight.distributed.roles import is_launched
from keepsight.errors import exit_on_error
from keepsight.params import Params, load
from keepsight.pipeline import data_pin, digests, graph, library_pins, origins, release, run_note, usage
from keepsight.pipeline.guard import guarded

# While `keepsight run` hosts a stage: the modules that were loaded before that stage began.
HOSTED: ContextVar[frozenset[str] | None] = ContextVar("hosted", default=None)


def run(stage: Callable[..., None], splits: bool | Callable[[Layout, Params], bool] = False) -> None:
    """Call `stage(layout, params, *arguments)`. If it `splits`, do so in as many processes as the params say."""
    layout, started, arguments = Layout(Path()), time.perf_counter(), sys.argv[1:]
    name = Path(sys.argv[0]).stem
    with exit_on_error() if HOSTED.get() is None else nullcontext():
        if layout.has_dvc and not is_launched():
            data_pin.require_kept(layout)
        release.require_pinned(layout)
        library_pins.require_installed(layout)
        params = load(layout.params)
        command = " ".join([f"python -m stages.{name}", *arguments])
        declared = graph.declared(layout.root / graph.FILE, command, params)
        call: Callable[[], None] = partial(_call, stage, name, layout, params, arguments, declared)
        if splits(layout, params) if callable(splits) else splits:
            call = partial(_strictly, call)
            if params.processes > 1:
                from keepsight.distributed import launching  # imports torch

                if is_launched():
                    launching.join(json.dumps([name, arguments, params.model_dump()]))
                    call()
                    launching.leave()
                    return
                call = partial(
                    launching.launch, f"stages.{name}", arguments, params.processes, layout.accelerate_config
                )
        stage_name, is_metered = origins.stage_name(name, arguments), bool(declared) and name == "train"
        meter = usage.Meter(afresh=stage_name == "train 1", with_children=params.processes > 1)
        guard = guarded(layout, stage_name, declared, params) if declared else nullcontext()
        with guard, meter if is_metered else nullcontext():
            call()
        if is_metered:
            usage.note(layout, "stage", usage.stage_key(layout, stage_name), usage.with_skipped(layout, meter.used))
        if declared and name == "metrics":
            run_note.note_finished(layout)
        _log(layout, {"stage": name, "arguments": arguments, "seconds": round(time.perf_counter() - started, 2)})


def _log(layout: Layout, timing: dict[str, object]) -> None:
    """Timings stay out of the outputs, which must not differ from run to run."""
    log = layout.root / "logs" / "timings.jsonl"
    log.parent.mkdir(exist_ok=True)
    with log.open("a", encoding="utf-8") as file:
        file.write(json.dumps(timing) + "\n")


def _strictly(call: Callable[[], None]) -> None:
    """A method's own arithmetic, outside the towers, must repeat its results on a GPU too."""
    from keepsight.distributed.device import strict  # imports torch

    with strict():
        call()


def _call(
    stage: Callable[..., None],
    name: str,
    layout: Layout,
    params: Params,
    arguments: list[str],
    declared: graph.Declaration | None,
) -> None:
    """The stage can read only the params that dvc.yaml lists, and may load only code that has a digest."""
    stage(layout, params.only(declared.params) if declared else params, *arguments)
    if declared and f"work/code/{name}.json" in declared.deps:
        runs_method = name == "method" or any(dep.startswith("work/checkpoints") for dep in declared.deps)
        digests.require_covered(layout, name, sys.modules.keys() - (HOSTED.get() or ()), runs_method)
