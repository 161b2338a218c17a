"""Work out the scenario's scores, forgetting and SCR."""

from keepsight.pipeline.script import run
from keepsight.pipeline.stages.metrics import metrics

if __name__ == "__main__":
    run(metrics)
