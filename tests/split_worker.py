"""Run in each launched process: the stages that split, for every workspace in a folder."""

import os
import sys
from pathlib import Path

import pytest
import torch

from keepsight.distributed.splitting import joined, require_one_stream
from keepsight.errors import KeepsightError
from keepsight.params import Params
from variants import learn
from workspace import Workspace

for root in sorted(Path(sys.argv[1]).iterdir()):
    workspace = Workspace(root, Params.model_validate_json((root / "params.json").read_text()))
    for stage in ("zero_shot", "features", "views"):
        workspace.call(stage, only="animals")
        joined([])
    learn(workspace)

torch.rand(int(os.environ["RANK"]))
with pytest.raises(KeepsightError, match="drew different random numbers"):
    require_one_stream()
