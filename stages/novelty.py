"""Learn from the training images how far an image of a learned class may lie, for `predict --reject`."""

from keepsight.pipeline.script import run
from keepsight.pipeline.stages.novelty import novelty

if __name__ == "__main__":
    run(novelty)
