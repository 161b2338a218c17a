"""Run in each launched process: the stages that split, for every workspace in a folder."""

import os
import sys
from pathlib import Path

import pytest
import torch

from keepsight.benchmarking.in_process import Pipeline
from keepsight.errors import KeepsightError
from keepsight.layout import Layout
from keepsight.params import Params
from keepsight.scaling.splitting import joined, require_one_stream
from variants import learn

for root in sorted(Path(sys.argv[1]).iterdir()):
    pipeline = Pipeline(Layout(root), Params.model_validate_json((root / "params.json").read_text()))
    for stage in [("zero_shot", "animals", "downstream"), ("features", "animals"), ("views", "animals")]:
        pipeline.run(*stage)
        joined([])
    learn(pipeline)

torch.rand(int(os.environ["RANK"]))
with pytest.raises(KeepsightError, match="drew different random numbers"):
    require_one_stream()
