"""Show the results to a person."""

from keepsight.pipeline.script import run
from keepsight.pipeline.stages.report import report

if __name__ == "__main__":
    run(report)
