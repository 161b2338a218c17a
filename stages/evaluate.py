"""Score the model as it stands after one task."""

from keepsight.pipeline.script import run
from keepsight.pipeline.stages.evaluate import evaluate

if __name__ == "__main__":
    run(evaluate, splits=True)
