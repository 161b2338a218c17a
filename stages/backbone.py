"""Fetch the pretrained model, and save it as a folder that loads offline."""

from keepsight.pipeline.script import run
from keepsight.pipeline.stages.backbone import backbone

if __name__ == "__main__":
    run(backbone)
