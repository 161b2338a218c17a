"""`keepsight.testing`'s workspace, with this repository's methods."""

from pathlib import Path

from keepsight.learning.configuration import method_files
from keepsight.testing import workspace
from keepsight.testing.workspace import UPSTREAM  # noqa: F401

REPOSITORY = Path(__file__).parents[1]


def methods_of(scenario):
    return list(method_files(REPOSITORY / "gin", scenario))


METHODS = methods_of("class_incremental")


class Workspace(workspace.Workspace):
    def details(self):
        return self.result("details.json")
