"""Choose one dataset's training images, and encode them with the frozen model."""

from keepsight.pipeline.script import run
from keepsight.pipeline.stages.features import features

if __name__ == "__main__":
    run(features, splits=True)
