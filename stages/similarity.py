"""Measure how near each task lies to each upstream dataset."""

from keepsight.pipeline.script import run
from keepsight.pipeline.stages.similarity import similarity

if __name__ == "__main__":
    run(similarity)
