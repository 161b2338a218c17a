"""Resolve the method's gin settings and code into the checkpoint that the first task starts from."""

from keepsight.pipeline.script import run
from keepsight.pipeline.stages.method import method

if __name__ == "__main__":
    run(method)
