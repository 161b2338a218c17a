"""Time every command, DVC, the estimators and the server, on a small input and on one ten times as large.

    python -m benchmarks.interfaces [--only ROW] [--scenario NAME] [--backbone NAME] [--cold] [--store]

The machine must be idle, and run Linux. By default the towers are tiny and random, and each command is a fork of a
process that has made all imports. What is left is the cost of Keepsight itself. See docs/timings.md.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.interfaces import inputs, meter, page
from benchmarks.interfaces.case import Setup
from benchmarks.interfaces.rows import ROWS, Measurer


def measure(given: argparse.Namespace, root: Path) -> dict[str, Any]:
    meter.import_everything()
    tiny_clip, tiny_captioner = meter.apart(inputs.tiny_backbones, root)
    backbone, captioner = given.backbone or tiny_clip, given.captioner or tiny_captioner
    meter.apart(inputs.save_for_open_clip, backbone, root / "open_clip")
    setup = Setup(inputs.Supply(root / "photos"), backbone, captioner, root / "open_clip", given.precision, given.cold)
    rows: dict[str, Any] = {name: {} for name in ROWS if not given.only or name in given.only}
    for scenario in given.scenario or inputs.SCENARIOS:
        measurer = Measurer(setup, scenario, root)
        for name, by_scenario in rows.items():
            if scenario in ROWS[name].scenarios:
                by_scenario[scenario] = measurer.measure(ROWS[name])
                print(f"{scenario:<9}{name:<15}{page.cell(by_scenario[scenario])}", file=sys.stderr, flush=True)
    return {"idle_megabytes": meter.apart(_idle)["megabytes"], "rows": {name: one for name, one in rows.items() if one}}


def _idle() -> meter.Usage:
    with meter.Meter() as idle:
        pass
    return idle.usage


def _environment(root: Path) -> dict[str, str]:
    """DVC calls `python`, commits its experiments, and would leave a database for each project under /var/tmp."""
    paths = [str(page.ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    values = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTHONPATH": ":".join(paths)}
    for role in ("AUTHOR", "COMMITTER"):
        values |= {f"GIT_{role}_NAME": "Benchmark", f"GIT_{role}_EMAIL": "benchmark@localhost"}
    return values | {"DVC_NO_ANALYTICS": "1", "DVC_SITE_CACHE_DIR": str(root / "dvc-state")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", action="append", choices=ROWS, metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--scenario", action="append", choices=inputs.SCENARIOS)
    parser.add_argument("--backbone", help="real weights for labels and tags, such as clip-vit-b32")
    parser.add_argument("--captioner", help="real weights for captions, such as smolvlm-256m")
    parser.add_argument("--precision", help="for labels and tags; by default that of the `classifier` preset")
    parser.add_argument("--cold", action="store_true", help="start a new Python for each command, as a user does")
    parser.add_argument("--store", action="store_true", help="write the figures into the docs, and print no JSON")
    given = parser.parse_args()
    if given.store and (given.backbone or given.captioner or given.cold):
        parser.error("The docs' figures are from the tiny towers in forks, so --store takes no other choice.")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(_environment(Path(folder)))
        measured = measure(given, Path(folder))
    if given.store:
        page.store(measured)
    else:
        print(json.dumps(measured, indent=1))


if __name__ == "__main__":
    main()
