"""Encode what the method asks for in one dataset: changed copies of training images, and its own prompt."""

from pathlib import Path

from keepsight.artifacts.layout import Layout
from keepsight.pipeline.script import run
from keepsight.pipeline.stages.views import views
from keepsight.pipeline.viewing import is_wanted

if __name__ == "__main__":
    run(views, splits=is_wanted(Layout(Path())))
