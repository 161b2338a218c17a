"""Teach the method one task."""

from keepsight.pipeline.script import run
from keepsight.pipeline.stages.train import train

if __name__ == "__main__":
    run(train, splits=True)
