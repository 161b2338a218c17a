"""A stage succeeds only if it read what DVC will say that it read. DVC caches nothing of a stage that fails."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from keepsight.artifacts.layout import Layout
from keepsight.errors import KeepsightError, brief
from keepsight.params import Params, load
from keepsight.pipeline import digests, origins, pieces
from keepsight.pipeline.fingerprints import Fingerprints
from keepsight.pipeline.freshness import ADVICE, Chain
from keepsight.pipeline.graph import Declaration
from keepsight.pipeline.origins import Origin

# They put what many stages made under one heading.
_SUMMING_UP = ("metrics", "report")
ENCODED = ("work/shards/", "work/zero_shot/", "work/features/", "work/views/", "work/appended/")


@contextmanager
def guarded(layout: Layout, stage: str, declared: Declaration, params: Params) -> Iterator[None]:
    """Check the inputs before the stage, see that none is touched meanwhile, and then write its origin."""
    script = stage.partition(" ")[0]
    chain = Chain(layout, origins.stored(layout))
    deps = origins.inputs(stage, declared.deps, chain.makers, params)
    # A plan stands for the shards and features that it has digests of.
    plan = chain.origins.get("plan") if any(dep.startswith("work/plan") for dep in deps) else None
    encoded = [path for path in plan.read if path.startswith(ENCODED)] if plan else []
    code = digests.recorded_files(layout, script, deps)
    watched = [*deps, *encoded, *map(str, code), *["params.yaml"] * (params.processes > 1)]  # each process reads it
    before, prints = marks(layout, watched), Fingerprints(layout)

    keeps_origin = origins.file_of(stage) in declared.outs or not layout.has_dvc
    outs = [out for out in declared.outs if out != origins.file_of(stage)]
    origin = Origin(stage, outs, _values(params, declared))
    if keeps_origin or script in _SUMMING_UP:
        origin = replace(origin, read={dep: prints.of(dep) for dep in deps})
    makers = {one.stage: one for one in map(chain.maker_of, [*deps, *encoded]) if one and one.stage != "check"}
    faults = [*map(chain.damaged, makers.values()), chain.outrun(plan, encoded) if plan else None]
    if script in _SUMMING_UP:
        faults.append(chain.stale([replace(origin, wrote={})], params.model_dump(mode="json")))
    if fault := next(filter(None, faults), None):
        raise KeepsightError(fault)
    if edited := digests.edited(code):
        raise KeepsightError(f"{brief(edited, 3)} changed after this run had read its code. {ADVICE}")
    if upgraded := digests.upgraded(layout, script, deps):
        raise KeepsightError(f"The earlier stages ran with another version of {brief(upgraded, 3)}. {ADVICE}")

    if keeps_origin:
        origin.save(layout)  # as unfinished, which tells whose the outputs of a killed stage are
    try:
        yield
    except Exception:
        _require_unchanged(layout, origin, declared, watched, before)  # the likelier cause
        raise
    wrote = _written(layout, outs) if keeps_origin else {}
    _require_unchanged(layout, origin, declared, watched, before)
    if keeps_origin:
        replace(origin, wrote=dict(sorted(wrote.items()))).save(layout)


def _written(layout: Layout, outs: Iterable[str]) -> dict[str, str]:
    """By file. An output of pieces has one hash, since a list of its files would be stored again with every append."""
    hashes, prints = {}, Fingerprints(layout)  # a new one, which has the hashes that the stage itself has taken
    for out in outs:
        if (layout.root / out / pieces.FILE).is_file():
            hashes[out] = str(prints.of(out))
        else:
            hashes |= prints.of_files([out])
    return hashes


def _require_unchanged(
    layout: Layout, origin: Origin, declared: Declaration, watched: Iterable[str], before: Mapping[str, object]
) -> None:
    """An edit that was taken back counts too, since the stage may have read the file in between."""
    changed = sorted({file for file, _ in before.items() ^ marks(layout, watched).items()})
    now = _values(load(layout.params), declared)
    changed += [f"`{key}` in params.yaml" for key, value in origin.params.items() if now[key] != value]
    if changed:
        raise KeepsightError(
            f"{brief(changed, 3)} changed while `{origin.stage}` ran, so nothing of that stage is kept. {ADVICE}"
        )


def _values(params: Params, declared: Declaration) -> dict[str, Any]:
    return params.model_dump(mode="json", include=declared.params or set())


def marks(layout: Layout, paths: Iterable[str]) -> dict[str, tuple[int, ...]]:
    """The time of a change of status is left out, because a new hard link to a file sets it."""
    statuses = Fingerprints(layout).statuses(paths)
    return {file: (status.st_size, status.st_mtime_ns, status.st_ino) for file, status in statuses.items()}
