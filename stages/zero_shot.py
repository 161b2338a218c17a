"""Encode the images that one dataset is scored on, and score the frozen model on them."""

from keepsight.pipeline.script import run
from keepsight.pipeline.stages.zero_shot import zero_shot

if __name__ == "__main__":
    run(zero_shot, splits=True)
