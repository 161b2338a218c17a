"""Where a project keeps its files. dvc.yaml names the same paths."""

from dataclasses import dataclass
from pathlib import Path

from keepsight.artifacts.backbone_info import BackboneInfo
from keepsight.artifacts.datasets import DatasetFolders, Datasets
from keepsight.artifacts.plan_files import Plan, evaluate_file, strangers_file, train_file
from keepsight.artifacts.run_files import RunFiles

CHANGE_CHECKPOINT, CHANGE_EVALUATION, CHANGE_MODEL = "task-{}", "evaluation-{}", "model"  # within `Layout.changes`


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def has_dvc(self) -> bool:
        """False for the folder of a run without a project."""
        return (self.root / ".dvc").is_dir()

    def scratch(self) -> Path:
        """For temporary files. It is on the project's disk, so that moving one into place is a rename."""
        folder = self.root / (".dvc/tmp" if self.has_dvc else "tmp")
        folder.mkdir(exist_ok=True)
        return folder

    @property
    def feature_store(self) -> Path:
        """A queued experiment or a study runs in a copy under the project's .dvc/tmp, and shares the project's."""
        for folder in self.root.resolve().parents:
            if folder.parts[-2:] == (".dvc", "tmp"):
                return folder / "keepsight-features"
        return self.scratch() / "keepsight-features"

    @property
    def identities(self) -> Path:
        """The pixel digests of datasets that were stored without them."""
        return self.scratch() / "keepsight-identities"

    @property
    def params(self) -> Path:
        return self.root / "params.yaml"

    @property
    def accelerate_config(self) -> Path:
        return self.root / "accelerate.yaml"

    @property
    def data(self) -> Path:
        return self.root / "data"

    @property
    def pipeline(self) -> Path:
        return self.root / "pipeline"

    @property
    def results(self) -> Path:
        return self.root / "results"

    @property
    def work(self) -> Path:
        return self.root / "work"

    @property
    def backbone(self) -> Path:
        return self.work / "backbone"

    @property
    def plan(self) -> Path:
        return self.work / "plan"

    @property
    def checked(self) -> Path:
        return self.work / "checked.json"

    @property
    def code(self) -> Path:
        return self.work / "code"

    @property
    def view_request(self) -> Path:
        return self.work / "view_request.json"

    @property
    def appended_shards(self) -> Path:
        return self.work / "appended" / "shards"

    @property
    def appended_encoded(self) -> Path:
        return self.work / "appended" / "encoded"

    @property
    def changes(self) -> Path:
        """The output of the `changes` stage. Of its tasks, only the last has its weights there."""
        return self.work / "checkpoints" / "changes"

    @property
    def earlier_changes(self) -> Path:
        """A copy of that output, because DVC removes it before the stage runs again."""
        return self.scratch() / "keepsight-changes"

    def own_folders(self, dataset: str) -> DatasetFolders:
        """Of the downstream set or an upstream set, which has stages of its own."""
        work = self.work
        return DatasetFolders(*(work / kind / dataset for kind in ("shards", "features", "zero_shot", "views")))

    def appended_folders(self, dataset: str) -> DatasetFolders:
        encoded = [self.appended_encoded / f"{dataset}.{kind}" for kind in ("features", "zero_shot", "views")]
        return DatasetFolders(self.appended_shards / dataset, *encoded)

    def folders(self, dataset: str) -> DatasetFolders:
        """Wherever the dataset lies, once its stages have run."""
        appended = self.appended_folders(dataset)
        return appended if appended.shards.is_dir() else self.own_folders(dataset)

    def datasets(self) -> Datasets:
        return Datasets(self.folders)

    def shards(self, dataset: str) -> Path:
        return self.folders(dataset).shards

    def zero_shot(self, dataset: str) -> Path:
        return self.folders(dataset).scored

    def features(self, dataset: str) -> Path:
        return self.folders(dataset).training

    def views(self, dataset: str) -> Path:
        return self.folders(dataset).views

    def checkpoint(self, task: int) -> Path:
        """Of a task that has stages of its own."""
        return self.work / "checkpoints" / f"task-{task}"

    def evaluation(self, task: int) -> Path:
        """Likewise."""
        return self.work / "evaluations" / f"task-{task}"

    def run_files(self, tasks: int) -> RunFiles:
        checkpoints, evaluations = [], []
        for task in range(1, tasks + 1):
            own = self.checkpoint(task), self.evaluation(task)
            shared = self.changes / CHANGE_CHECKPOINT.format(task), self.changes / CHANGE_EVALUATION.format(task)
            checkpoint, evaluation = shared if shared[0].is_dir() else own
            checkpoints.append(checkpoint)
            evaluations.append(evaluation)
        model = self.changes / CHANGE_MODEL if checkpoints[-1].parent == self.changes else checkpoints[-1]
        backbone = BackboneInfo.load(self.backbone)
        plan, trained = Plan.load(evaluate_file(self.plan, tasks)), Plan.load(train_file(self.plan, tasks)).tasks
        listed = strangers_file(self.plan)
        strangers = [part.dataset for part in Plan.load(listed).tasks] if listed.is_file() else []
        return RunFiles(self.datasets(), backbone, plan, trained, checkpoints, evaluations, model, strangers)
