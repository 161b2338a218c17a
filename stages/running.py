"""What every stage does around its work: read the params, start its processes, report errors, log the time."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

try:
    from keepsight.errors import exit_on_error
    from keepsight.layout import Layout
    from keepsight.params import Params, load
    from keepsight.scaling.roles import is_launched
except ModuleNotFoundError as error:
    sys.exit(
        f"error: {sys.executable} has no {error.name}. Activate Keepsight's environment: source .venv/bin/activate"
    )


def run(stage: Callable[..., None], splits: bool = False) -> None:
    """Call `stage(layout, params, *arguments)`. If it `splits`, do so in as many processes as the params say."""
    layout, started, arguments = Layout(Path()), time.perf_counter(), sys.argv[1:]
    with exit_on_error():
        params: Params = load(layout.params)
        if splits and params.processes > 1:
            from keepsight.scaling import launching  # imports torch

            if is_launched():
                launching.join(json.dumps([stage.__name__, arguments, params.model_dump()]))
                return stage(layout, params, *arguments)
            launching.launch(f"stages.{stage.__name__}", arguments, params.processes, layout.accelerate_config)
        else:
            stage(layout, params, *arguments)
        # Timings stay out of the outputs, which must not differ from run to run.
        log = layout.root / "logs" / "timings.jsonl"
        log.parent.mkdir(exist_ok=True)
        entry = {"stage": stage.__name__, "arguments": arguments, "seconds": round(time.perf_counter() - started, 2)}
        with log.open("a", encoding="utf-8") as file:
            file.write(json.dumps(entry) + "\n")
    return None
