"""Record the code that each stage imports, so that an edit reruns exactly the stages that it reaches."""

from keepsight.pipeline.script import run
from keepsight.pipeline.stages.code import code

if __name__ == "__main__":
    run(code)
