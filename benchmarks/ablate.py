"""Run variants of methods under a project's present params, and print a Markdown table.

    python -m benchmarks.ablate dfa-moe 'dfa-moe; feature_queue = False' ...

A variant is a method and its bindings, with semicolons between. The images are encoded once, and every variant stays
in DVC's cache. params.yaml is put back at the end.
"""

import sys
from pathlib import Path

import keepsight
from keepsight.commands.project import params_file
from keepsight.report.text import number

SCORES = ("last_accuracy", "last_map", "cider", "vqa_accuracy")


def main(variants: list[str]) -> None:
    params = Path("params.yaml")
    before = params.read_bytes()
    print("| Variant | Last score | Forgetting | SCR |\n|---|--:|--:|--:|")
    try:
        for variant in variants:
            name, *bindings = (part.strip() for part in variant.split(";"))
            params_file.update(params, {"method": name, "bindings": bindings})
            summary = keepsight.run(".", until="metrics").summary
            score = next(summary[key] for key in SCORES if summary.get(key) is not None)
            cells = [number(score), number(summary["forgetting"]), number(summary["scr"], signed=True)]
            print(f"| `{variant}` | {' | '.join(cells)} |", flush=True)
    finally:
        params.write_bytes(before)


if __name__ == "__main__":
    main(sys.argv[1:])
