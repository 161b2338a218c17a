"""DVC decides what is out of date, and keeps the lock file and the cache. Only the starting of a stage is ours."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException, ReproductionError
from dvc.repo import Repo
from dvc.stage.cache import RunCacheNotFoundError
from dvc.stage.decorators import rwlocked, unlocked_repo

from keepsight.artifacts.layout import Layout
from keepsight.errors import KeepsightError
from keepsight.pipeline import graph

# Writing dvc.lock takes longer than many stages do. After a kill, the run cache has whatever it lacks.
_SECONDS_BETWEEN_LOCK_WRITES = 60


@contextmanager
def repository(root: Path, new: bool = False) -> Iterator[Any]:
    """DVC in this process. It prints only warnings, and its errors are the user's to mend."""
    log = logging.getLogger("dvc")
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        with Repo.init(str(root)) if new else Repo(str(root)) as repo:
            yield repo
    except DvcException as error:
        cause = error.__cause__ if isinstance(error, ReproductionError) else None
        if cause is None or isinstance(cause, DvcException):
            raise KeepsightError(f"{error}: {cause}" if cause else str(error)) from error
        raise cause from cause.__cause__
    finally:
        log.setLevel(level)


def reproduce(layout: Layout, until: str | None, execute: Callable[[str, Sequence[str], str], None]) -> None:
    """`execute(script, arguments, progress)` runs a stage. Any other kind of command goes to DVC's shell."""
    with repository(layout.root) as repo:
        run = _Run(execute, len(repo.index.stages))
        try:
            repo.reproduce(until, repro_fn=run.visit)
        finally:
            run.write_lock()


class _Run:
    def __init__(self, execute: Callable[[str, Sequence[str], str], None], stages: int) -> None:
        self._execute, self._stages, self._visited = execute, stages, 0
        self._unwritten: list[Any] = []
        self._written_at = time.monotonic()

    def visit(self, stage: Any, **options: Any) -> Any:
        self._visited += 1
        script = graph.script_of(stage.cmd) if isinstance(stage.cmd, str) else None
        if script and stage.wdir == stage.repo.root_dir:
            stage._run_stage = partial(rwlocked(read=["deps"], write=["outs"])(self._start), stage, script)
        if not stage.reproduce(**options):
            return None
        if stage.cmd:
            self._unwritten.append(stage)
        else:  # data.dvc
            stage.dump(update_pipeline=False)
        if time.monotonic() - self._written_at > _SECONDS_BETWEEN_LOCK_WRITES:
            self.write_lock()
        return stage

    def write_lock(self) -> None:
        for file in {stage.dvcfile.path: stage.dvcfile for stage in self._unwritten}.values():
            file.dump_stages([one for one in self._unwritten if one.dvcfile.path == file.path], update_pipeline=False)
        self._unwritten, self._written_at = [], time.monotonic()

    def _start(self, stage: Any, script: tuple[str, list[str]], dry: bool, force: bool, **options: Any) -> None:
        try:
            stage.repo.stage_cache.restore(stage, **options)
        except RunCacheNotFoundError:
            stage.save_deps()
            unlocked_repo(lambda _: self._execute(*script, f"{self._visited}/{self._stages}"))(stage)
