"""SCR from a metrics file and a similarity file, ours or those of the DFA-MoE code."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from keepsight.artifacts.storage import read_json
from keepsight.errors import brief
from keepsight.metrics.arrays import Array
from keepsight.metrics.scr import ScrRefusedError, retention

BASELINE = -1
_SCORE_KEYS = ("zs_mtil", "zs", "zs_pre")


def scr_from_files(metrics: Path, similarity: Path) -> dict[str, float | None]:
    content = read_json(similarity)
    if not isinstance(content, dict) or not isinstance(content.get("similarity_matrix"), list):
        raise ScrRefusedError(f"{similarity.name} has no `similarity_matrix`")
    if content.get("downstream_classes") in (1, 2):
        raise ScrRefusedError("the protocol excludes a downstream set of two classes or fewer")
    if content.get("upstream_names") == [] and not any(content["similarity_matrix"]):
        raise ScrRefusedError("there is no upstream dataset")
    names, accuracies = _accuracies(metrics)
    matrix = _similarities(content, names, similarity.name)
    if len(matrix) != len(accuracies) - 1:
        raise ScrRefusedError(
            f"{metrics.name} has {len(accuracies) - 1} tasks, and {similarity.name} has {len(matrix)}"
        )
    return retention(accuracies[1:] - accuracies[0], matrix)


def _accuracies(path: Path) -> tuple[list[str], Array]:
    """-> dataset names, and [1 + tasks, datasets] with the baseline first."""
    rows = _score_rows(path)
    if not rows.get(BASELINE):
        raise ScrRefusedError(f'{path.name} has no baseline row, {{"task": -1, "zs_pre": {{...}}}}')
    tasks = range(max(*rows, 0) + 1)
    if missing := [task for task in tasks if not rows.get(task)]:
        raise ScrRefusedError(f"{path.name} has no zero-shot scores for task {brief(missing)} (the first task is 0)")
    names = list(rows[BASELINE])
    for task in tasks:
        _same_datasets(names, list(rows[task]), f"task {task} of {path.name}")
    table = [[rows[task][name] for name in names] for task in (BASELINE, *tasks)]
    return names, _numbers(table, 100, f"an accuracy in {path.name}")


def _score_rows(path: Path) -> dict[int, dict[str, Any]]:
    rows: dict[int, dict[str, Any]] = {}
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
            scores = next((dict(row[key]) for key in _SCORE_KEYS if row.get(key)), {})
            if not scores and "task" not in row:  # such as a closing row of averages
                continue
            task = int(row["task"])
        except (ValueError, AttributeError, KeyError, TypeError) as error:
            raise ScrRefusedError(
                f"line {number} of {path.name} is not a JSON object with a `task` (one a line, in UTF-8)"
            ) from error
        if scores and rows.get(task):
            raise ScrRefusedError(f"{path.name} has task {task} twice; were two runs written to one file?")
        rows[task] = scores or rows.get(task, {})
    return rows


def _similarities(content: dict[str, Any], names: list[str], file: str) -> Array:
    """-> [tasks, datasets], with columns in the order of `names`."""
    columns, matrix = content.get("upstream_names"), content["similarity_matrix"]
    if not isinstance(columns, list) or len(set(map(str, columns))) != len(columns):
        raise ScrRefusedError(f"{file} needs `upstream_names`, with each dataset once")
    columns = [str(name) for name in columns]
    _same_datasets(names, columns, file)
    if not matrix or any(not isinstance(row, list) or len(row) != len(columns) for row in matrix):
        raise ScrRefusedError(f"{file} needs a row for each task, with a value for each of `upstream_names`")
    # Float32 cosines of identical prototypes can land just above 1.
    return _numbers(matrix, 1.001, f"a similarity in {file}")[:, [columns.index(name) for name in names]]


def _same_datasets(baseline: list[str], others: list[str], place: str) -> None:
    if odd := sorted(set(baseline) ^ set(others)):
        raise ScrRefusedError(f"the baseline and {place} differ in their datasets: {brief(odd)}")


def _numbers(table: list[list[Any]], top: float, what: str) -> Array:
    for value in (value for row in table for value in row):
        if type(value) not in (int, float) or not 0 <= value <= top:
            raise ScrRefusedError(f"{what} is {value!r}, not a number from 0 to {top:.0f}")
    return np.array(table, dtype=np.float64)
