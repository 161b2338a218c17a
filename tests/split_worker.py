"""Run in each launched process: the stages that split, for every workspace in a folder."""

import gc
import os
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

from keepsight.distributed.device import accelerator_state
from keepsight.distributed.launching import leave
from keepsight.distributed.splitting import joined, require_one_stream, split
from keepsight.errors import KeepsightError
from keepsight.params import Params
from variants import learn
from workspace import Workspace

gc.set_threshold(50_000)  # as in a stage
for root in sorted(Path(sys.argv[1]).iterdir()):
    workspace = Workspace(root, Params.model_validate_json((root / "params.json").read_text()))
    if workspace.params.changes:
        for stage in ("encode_appended", "plan", "train", "changes"):
            workspace.call(stage)
            joined([])
        continue
    for stage in ("zero_shot", "features", "views"):
        is_missing = not getattr(workspace.layout, stage)("animals").exists()
        joined([])  # no process may write it before the other has looked
        if is_missing:
            workspace.call(stage, only="animals")
            joined([])
    learn(workspace)

# accelerate gathers in another way under NCCL, and gloo can carry that too.
with mock.patch.object(accelerator_state(), "backend", "nccl"):
    rows, nothing = split(lambda rows: (rows, rows.new_empty(len(rows), 0, 0)), torch.arange(5.0))
assert (rows.tolist(), nothing.shape) == ([0, 1, 2, 3, 4], (5, 0, 0))

torch.rand(int(os.environ["RANK"]))
with pytest.raises(KeepsightError, match="drew different random numbers"):
    require_one_stream()
leave()
