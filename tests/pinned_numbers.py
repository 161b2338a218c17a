"""Every method's losses and scores on tiny models, so that a change of structure cannot change a number unseen.

    python -m pytest tests/pinned_numbers.py -o python_functions=record

adds the methods that tests/releases/numbers.json lacks. It never rewrites an entry. Each entry holds the method's
settings as they were, so new defaults in gin/ leave it valid. Remove an entry only to correct a wrong result.
"""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from keepsight.artifacts.checkpoint import Checkpoint
from variants import VARIANTS, planned
from workspace import REPOSITORY

FILE = REPOSITORY / "tests/releases/numbers.json"


@torch.no_grad()
def measured(workspace, config=None):
    start = Checkpoint.load(workspace.layout.checkpoint(0))
    replace(start, config=config or start.config).save(workspace.layout.checkpoint(0))
    method = workspace.train().load(2)
    if workspace.params.scenario == "generation":
        scores = [method.tokens(workspace.items()[::4]).mean(1)[:, :6]]
    elif workspace.params.scenario == "multi_label":
        scores = [method.presence(*workspace.scored_scenes(2)[:2])[::4]]
    else:
        asked = [(test.images, classes.worded(method.prompt_template)) for test, classes in workspace.scored(2)]
        scores = [method.score(*one)[::5] for one in asked]
    trainings = [Checkpoint.load(workspace.layout.checkpoint(task)).training for task in (1, 2)]
    losses = [curve for training in trainings for curve in training["losses"].values()]
    numbers = [[float(f"{value:.6g}") for value in np.ravel(one)] for one in (*losses, *scores)]
    return {"config": config or start.config, "numbers": numbers}


@pytest.mark.parametrize("variant", VARIANTS, ids="-".join)
def record(request, variant, tmp_path):
    pinned = json.loads(FILE.read_text()) if FILE.exists() else {}
    if (name := "-".join(variant)) not in pinned:
        pinned[name] = measured(planned(request, variant, tmp_path / "w"))
        FILE.write_text("{\n" + ",\n".join(f'"{key}": {json.dumps(one)}' for key, one in pinned.items()) + "\n}\n")
