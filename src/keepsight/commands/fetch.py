"""`keepsight fetch`: say what a preset lacks and how large that is, and then get it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from rich.filesize import decimal
from tabulate import tabulate

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.store import Card, stored_names
from keepsight.backbones import fetch as weights
from keepsight.backbones.names import resolve
from keepsight.commands.add import Request, add
from keepsight.commands.project import pinned, presets
from keepsight.commands.project.locking import locked
from keepsight.data.catalogue import Catalogue
from keepsight.data.ingest import Choices
from keepsight.data.readers import hub
from keepsight.errors import KeepsightError, brief
from keepsight.params import Params, read_document, validate
from keepsight.pipeline import checks, release


@dataclass(frozen=True)
class _Lack:
    name: str
    what: str
    size: int | KeepsightError  # the bytes to transfer, or why the hub does not tell
    get: Callable[[], str]  # returns what to print


def fetch(layout: Layout, preset: str | None, without: Sequence[str], dry_run: bool) -> None:
    """For `preset`, or else for the present params, which stay as they are. A failure keeps what has been stored."""
    if not (dry_run or stored_names(layout.data)):
        with locked(layout):
            pinned.put_in_place(layout)
    catalogue = Catalogue(layout.pipeline)
    params = _params(layout, catalogue, preset, without)
    missing = checks.missing_datasets(layout, params)
    lacks = [*_datasets(layout, catalogue, params, list(missing)), *_backbone(layout, params.backbone)]
    by_hand = [f"  {name}: {advice}." for name, advice in missing.items() if name not in {one.name for one in lacks}]
    if lacks:
        print(_table(lacks), flush=True)
    if by_hand:
        print("These have no download, so fetch them by hand:", *by_hand, sep="\n", flush=True)
    if not (lacks or by_hand):
        print("Nothing is missing.")
    if dry_run or not lacks:
        return
    for lack in lacks:
        print(f"\n{lack.get()}", flush=True)
    print("\nAll that has a download is here." if by_hand else "\nNothing is missing now.")


def _params(layout: Layout, catalogue: Catalogue, preset: str | None, without: Sequence[str]) -> Params:
    values = presets.defaults() | dict(read_document(layout.params))
    params = validate(values | presets.preset_values(layout, preset) if preset else values)
    dropped = [catalogue.canonical(name, stored_names(layout.data)) for name in without]
    if strangers := [name for name in dropped if name not in params.upstream]:
        raise KeepsightError(f"{brief(strangers)} is not among the upstream sets: {brief(params.upstream) or 'none'}.")
    return params.model_copy(update={"upstream": [name for name in params.upstream if name not in dropped]})


def _datasets(layout: Layout, catalogue: Catalogue, params: Params, missing: Sequence[str]) -> Iterator[_Lack]:
    starter = release.starter_data(layout.root)
    for name in params.datasets:
        known, is_there, test_only = catalogue.datasets.get(name), name not in missing, name not in params.learned
        if known and known.hub:
            if is_there and (test_only or not _is_test_only_download(Card.load(layout.data / name), known.hub)):
                continue
            what = "test images" if test_only else "training images" if is_there else "training and test images"
            size = _size(partial(hub.missing_bytes, known.hub, test_only, known.revision))
            request = Request(name, None, Choices(), test_only=test_only, replace=is_there, to_learn=not test_only)
            yield _Lack(name, what, size, partial(add, layout, request))
        elif not (known or is_there) and (starter / name).is_dir():
            yield _Lack(name, "a copy from the starter", 0, partial(add, layout, Request(name, None, Choices())))


def _is_test_only_download(card: Card, repository: str) -> bool:
    """As another preset leaves it. A user's own copy is never replaced."""
    return "train" not in card.counts and card.origin.startswith(f"{repository} at revision")


def _backbone(layout: Layout, name: str) -> Iterator[_Lack]:
    source = resolve(name, layout.pipeline / "backbones.yaml")
    weights.check_name(source)

    def get() -> str:
        for tower in source.towers:
            weights.download(name, tower)
        return f"Downloaded the weights of {name}."

    if size := _size(partial(weights.missing_bytes, name, source)):
        yield _Lack(name, "the backbone's weights", size, get)


def _size(ask: Callable[[], int]) -> int | KeepsightError:
    try:
        return ask()
    except KeepsightError as error:
        return error


def _table(lacks: Sequence[_Lack]) -> str:
    faults = [str(one.size) for one in lacks if not isinstance(one.size, int)]
    rows = [[one.name, one.what, decimal(one.size) if isinstance(one.size, int) else "unknown"] for one in lacks]
    total = decimal(sum(one.size for one in lacks if isinstance(one.size, int)))
    rows.append(["total", "", f"at least {total}" if faults else total])
    table = tabulate(rows, ["missing", "what", "download"], disable_numparse=True, colalign=("left", "left", "right"))
    return "\n".join([table, *faults])
