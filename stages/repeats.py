"""Find the images of an appended dataset that the run has already."""

from keepsight.pipeline.script import run
from keepsight.pipeline.stages.repeats import repeats

if __name__ == "__main__":
    run(repeats)
