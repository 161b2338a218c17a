"""What every stage does around its work: read the params, report errors in a line, log the time."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

try:
    from keepsight.errors import exit_on_error
    from keepsight.layout import Layout
    from keepsight.params import Params, load
except ModuleNotFoundError as error:
    sys.exit(
        f"error: {sys.executable} has no {error.name}. Activate Keepsight's environment: source .venv/bin/activate"
    )


def run(stage: Callable[..., None]) -> None:
    """Call `stage(layout, params, *arguments)`."""
    layout, started = Layout(Path()), time.perf_counter()
    with exit_on_error():
        params: Params = load(layout.params)
        stage(layout, params, *sys.argv[1:])
        # Timings stay out of the outputs, which must not differ from run to run.
        log = layout.root / "logs" / "timings.jsonl"
        log.parent.mkdir(exist_ok=True)
        entry = {"stage": stage.__name__, "arguments": sys.argv[1:], "seconds": round(time.perf_counter() - started, 2)}
        with log.open("a", encoding="utf-8") as file:
            file.write(json.dumps(entry) + "\n")
