"""Run the pipeline as `dvc repro` does, but with the stage scripts in this process.

DVC orders the stages, finds those that changed, and keeps the cache. A stage also runs if its origin shows that DVC's
record of it is false.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dvc.stage import PipelineStage
from dvc.stage.cache import RunCacheNotFoundError
from dvc.stage.decorators import rwlocked, unlocked_repo
from dvc.stage.serialize import to_lockfile
from dvc.utils.serialize import modify_yaml

from keepsight.artifacts.layout import Layout
from keepsight.errors import KeepsightError
from keepsight.params import load
from keepsight.pipeline import data_pin, graph, origins
from keepsight.pipeline.freshness import ADVICE, Chain
from keepsight.pipeline.with_dvc import large_outputs
from keepsight.pipeline.with_dvc.false_records import forget
from keepsight.pipeline.with_dvc.parsed_params import remembering
from keepsight.pipeline.with_dvc.project import repository, stage_if_asked

# Writing dvc.lock takes longer than many stages do. After a kill, the run cache has whatever it lacks, but for the
# stages with persistent outputs, which run again.
_SECONDS_BETWEEN_LOCK_WRITES = 60
_MOST_SHARE_OF_LOCK_WRITES = 0.02  # of the time, since each takes longer with more stages

Execute = Callable[[str, Sequence[str], str], None]


def reproduce(layout: Layout, until: str | None, execute: Execute) -> None:
    """`execute(script, arguments, progress)` runs a stage. Any other kind of command goes to DVC's shell."""
    with repository(layout.root) as repo, remembering():
        run = _Run(layout, execute)
        try:
            repo.reproduce(until, repro_fn=run.visit)
        finally:
            run.write_lock()
            stage_if_asked(repo, run.written)


class _Run:
    def __init__(self, layout: Layout, execute: Execute) -> None:
        self._layout, self._execute = layout, execute
        self._stage_count = self._visited = 0
        self._unwritten: list[Any] = []
        self.written: set[Path] = set()  # the lock files
        self._next_write = time.monotonic() + _SECONDS_BETWEEN_LOCK_WRITES
        self._params_content = b""
        self._params_values: dict[str, Any] = {}

    def visit(self, stage: Any, **options: Any) -> Any:
        """DVC calls this for each stage in turn. It returns the stage if that has changed."""
        if not self._visited:  # asked before the run, DVC would read dvc.yaml and dvc.lock once more for this
            self._stage_count = len(stage.repo.index.stages)
        self._visited += 1
        if stage.addressing == data_pin.FILE and any(out.workspace_status() for out in stage.outs):
            raise data_pin.not_pinned(self._layout)

        script = _script_of(stage)
        changed = self._update(stage, *script) if script else stage.reproduce(**options)
        if not changed:
            return None
        if isinstance(stage, PipelineStage):
            self._unwritten.append(stage)
        else:  # data.dvc
            stage.dump(update_pipeline=False)
        if time.monotonic() > self._next_write:
            self.write_lock()
        return stage

    def write_lock(self) -> None:
        """DVC would rewrite the file in place, and a kill or a full disk would then leave half of it."""
        started = time.monotonic()
        for path in {stage.path for stage in self._unwritten}:
            lock = Path(path).with_suffix(".lock")
            draft = self._layout.scratch() / "lock.draft"
            draft.write_bytes(lock.read_bytes() if lock.is_file() else b"")
            with modify_yaml(str(draft)) as content:
                content.setdefault("schema", "2.0")
                entries = content.setdefault("stages", {})
                for stage in self._unwritten:
                    if stage.path == path:
                        entries.update(to_lockfile(stage))
            draft.replace(lock)
            self.written.add(lock)
        self._unwritten = []
        pause = max(_SECONDS_BETWEEN_LOCK_WRITES, (time.monotonic() - started) / _MOST_SHARE_OF_LOCK_WRITES)
        self._next_write = time.monotonic() + pause

    def _update(self, stage: Any, script: str, arguments: Sequence[str]) -> bool:
        """Bring one of our stages up to date. Returns whether it has changed."""
        origin_file = origins.file_of(origins.stage_name(script, arguments))

        def start(_: Any) -> None:
            self._execute(script, arguments, f"{self._visited}/{self._stage_count}")

        changed = bool(stage.changed())
        if changed:
            _make(stage, self._layout, start, may_restore=True)
        if not self._fault(stage, origin_file):
            return changed
        forget(stage, origins.Origin.load(self._layout.root / origin_file))
        _make(stage, self._layout, start, may_restore=False)
        if fault := self._fault(stage, origin_file):
            forget(stage, origins.Origin.load(self._layout.root / origin_file))
            raise KeepsightError(fault)
        return True

    def _fault(self, stage: Any, origin_file: str) -> str | None:
        """DVC holds the stage to be up to date by now. Its origin tells whether that is so."""
        if origin_file not in [out.def_path for out in stage.outs]:
            return None
        origin = origins.Origin.load(self._layout.root / origin_file)
        if origin is None:
            return f"{origin_file} is damaged. {ADVICE}"
        return Chain(self._layout, {}).changed(origin, self._params())

    def _params(self) -> dict[str, Any]:
        content = self._layout.params.read_bytes()
        if content != self._params_content:
            self._params_values = load(self._layout.params).model_dump(mode="json")
            self._params_content = content
        return self._params_values


def _script_of(stage: Any) -> tuple[str, list[str]] | None:
    """None for a stage that is left to DVC."""
    if not isinstance(stage.cmd, str) or stage.frozen or stage.wdir != stage.repo.root_dir:
        return None
    return graph.script_of(stage.cmd)


@rwlocked(read=["deps"], write=["outs"])  # type: ignore[untyped-decorator]
def _make(stage: Any, layout: Layout, start: Callable[[Any], None], may_restore: bool) -> None:
    """The steps of DVC's `Stage.run`, with `start` in place of a shell."""
    stage.remove_outs()  # persistent ones stay
    if not (may_restore and _restore(stage)):
        stage.save_deps()
        unlocked_repo(start)(stage)
        large_outputs.pass_on_hashes(stage, layout)
    restorable = all(out.use_cache or out.is_metric or out.is_plot for out in stage.outs)
    stage.save(run_cache=restorable)
    large_outputs.commit(stage, layout)


def _restore(stage: Any) -> bool:
    """Whether the cache had the outputs of an earlier run with the same inputs."""
    with suppress(RunCacheNotFoundError):
        stage.repo.stage_cache.restore(stage)
        return True
    return False
