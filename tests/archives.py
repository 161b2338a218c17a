"""The archives in tests/releases/, which hold what earlier releases wrote."""

import tarfile
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "releases"


def unpack(name, folder, only=None):
    """`only` names folders at its top."""
    with tarfile.open(FOLDER / f"{name}.tar.xz") as archive:
        members = only and (member for member in archive if set(Path(member.name).parts[:1]) & set(only))
        archive.extractall(folder, members, filter="data")
    return folder


def assert_same(found, recorded, tolerance=1e-4, place="the answer"):
    """Compare two JSON values. Their numbers may differ by the rounding of another processor."""
    if isinstance(recorded, dict):
        assert found.keys() == recorded.keys(), place
        for key in recorded:
            assert_same(found[key], recorded[key], tolerance, f"{place}[{key!r}]")
    elif isinstance(recorded, list):
        assert len(found) == len(recorded), place
        for number, item in enumerate(recorded):
            assert_same(found[number], item, tolerance, f"{place}[{number}]")
    else:
        assert found == pytest.approx(recorded, abs=tolerance), place


def pack(folder, path):
    with tarfile.open(path, "w:xz", preset=9) as archive:
        archive.add(folder, ".", filter=_anonymous)


def _anonymous(member):
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)
