"""Run in each launched process: the stages that split, for every workspace in a folder."""

import sys
from pathlib import Path

from keepsight.benchmarking.in_process import Pipeline
from keepsight.layout import Layout
from keepsight.params import Params
from keepsight.scaling.splitting import joined
from variants import learn

for root in sorted(Path(sys.argv[1]).iterdir()):
    pipeline = Pipeline(Layout(root), Params.model_validate_json((root / "params.json").read_text()))
    for stage in [("zero_shot", "animals", "downstream"), ("features", "animals"), ("views", "animals")]:
        pipeline.run(*stage)
        joined([])
    learn(pipeline)
