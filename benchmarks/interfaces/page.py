"""The table of docs/timings.md, from the stored measurements."""

import json
from pathlib import Path
from typing import Any

from benchmarks.interfaces.rows import ROWS
from benchmarks.pages import filled

ROOT = Path(__file__).parents[2]
STORED, PAGE = ROOT / "benchmarks/results/interfaces.json", ROOT / "docs/timings.md"
TITLES = {"label": "One label", "tags": "Tags", "captions": "Captions"}


def stored() -> dict[str, Any]:
    return json.loads(STORED.read_text(encoding="utf-8"))


def store(measured: dict[str, Any]) -> None:
    """Rows that were not measured keep their figures."""
    earlier, rows = stored()["rows"], {}
    for name in ROWS:
        if by_scenario := earlier.get(name, {}) | measured["rows"].get(name, {}):
            rows[name] = by_scenario
    STORED.write_text(json.dumps(measured | {"rows": rows}, indent=1) + "\n", encoding="utf-8")
    PAGE.write_text(filled(PAGE.read_text(encoding="utf-8"), {"interfaces": table(rows)}), encoding="utf-8")


def table(rows: dict[str, Any]) -> str:
    lines = [["Row", *TITLES.values(), "MB"], ["---", *["--:"] * (len(TITLES) + 1)]]
    for name, by_scenario in rows.items():
        cells = [cell(by_scenario[scenario]) if scenario in by_scenario else "" for scenario in TITLES]
        peak = max(sizes["large"]["keepsight"]["megabytes"] for sizes in by_scenario.values())
        lines.append([f"`{name}`", *cells, f"{peak:,}"])
    return "\n".join(f"|{'|'.join(line)}|" for line in lines)


def cell(sizes: dict[str, Any]) -> str:
    def both(side: str) -> str:
        return "→".join(_shown(sizes[size][side]["seconds"]) for size in ("small", "large"))

    return both("keepsight") + (f" ({both('plain')})" if sizes["small"]["plain"] else "")


def _shown(seconds: float) -> str:
    return f"{seconds:.{2 if seconds < 1 else 1}f}"
