"""Split the classes into tasks."""

from keepsight.pipeline.script import run
from keepsight.pipeline.stages.plan import plan

if __name__ == "__main__":
    run(plan)
