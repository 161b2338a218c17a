"""Find mistakes in params.yaml before any long work, and clear away the outputs of dropped stages."""

from keepsight.pipeline.script import run
from keepsight.pipeline.stages.check import check

if __name__ == "__main__":
    run(check)
