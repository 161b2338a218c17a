"""The adapter is alone in knowing DVC, and it runs every kind of stage as DVC does."""

import ast
import shutil
from unittest import mock

import pytest
import yaml
from dvc.dependency import param

import mishaps
import tiny
from keepsight.pipeline import release
from keepsight.pipeline.freshness import Chain
from projects import Project

ADAPTER = release.PACKAGE / "pipeline/with_dvc"
SCRIPT = """
import sys
from pathlib import Path
from keepsight.pipeline.script import run

def note(layout, params):
    name = Path(sys.argv[0]).stem
    Path("work", name).mkdir(parents=True, exist_ok=True)
    with Path("work", name, "seeds.txt").open("a") as file:
        file.write(str(params.seed))

run(note)
"""
OPTIONS = {"plain": {}, "kept": {"persist": True}, "uncached": {"cache": False}, "frozen": {}, "always": {}}


def nodes_of(path):
    return ast.walk(ast.parse(path.read_bytes()))


def imported_names(path):
    for node in nodes_of(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_only_the_adapter_imports_dvc_or_opens_its_repository():
    folders = set()
    for path in [*release.PACKAGE.rglob("*.py"), *release.HOME.glob("stages/*.py")]:
        imports_dvc = any(
            name.startswith(("dvc.", "dvc_", "dvclive")) or name == "dvc" for name in imported_names(path)
        )
        source = path.read_text()
        if imports_dvc or "with_dvc.repository" in " ".join([source, *imported_names(path)]):
            folders.add(path.parent)
    assert folders == {ADAPTER}


@pytest.mark.parametrize("path", sorted(ADAPTER.glob("*.py")), ids=lambda path: path.stem)
def test_the_adapter_uses_no_private_name(path):
    used = list(imported_names(path))
    for node in nodes_of(path):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self" and not node.attr.endswith("__"):
            used.append(ast.unparse(node))
    assert [name for name in used if "._" in name.replace("self._", "")] == []


@pytest.fixture
def small(project):
    """A pipeline of stages that each append the seed to a file."""
    stages = {}
    for name, options in OPTIONS.items():
        tiny.write(project.root, {f"stages/{name}.py": SCRIPT})
        stages[name] = {
            "cmd": f"python -m stages.{name}",
            "deps": [f"stages/{name}.py"],
            "params": ["seed"],
            "outs": [{f"work/{name}": options}, f"work/origins/{name}.json"],
        }
    stages["always"]["always_changed"] = True
    (project.root / "dvc.yaml").write_text(yaml.safe_dump({"stages": stages}))
    project.run()
    stages["frozen"]["frozen"] = True
    (project.root / "dvc.yaml").write_text(yaml.safe_dump({"stages": stages}))
    return project


def state(project):
    lock = (project.root / "dvc.lock").read_text()
    return lock, tiny.contents(project.layout.work), tiny.contents(project.root / ".dvc/cache")


def test_every_kind_of_output_ends_as_under_dvc_repro(small, tmp_path):
    other = Project(shutil.copytree(small.root, tmp_path / "other"))
    for seed, expected in [(1, "always kept plain uncached"), (1, "always"), (0, "always kept uncached")]:
        small.set(seed=seed)
        other.set(seed=seed)
        assert small.run() == mishaps.repro(other) == expected.split()
        assert state(small) == state(other)
    assert (small.root / "work/kept/seeds.txt").read_text() == "010"
    assert (small.root / "work/plain/seeds.txt").read_text() == "0"


def test_a_persistent_stage_with_a_false_record_runs_again_on_what_it_kept(small):
    small.set(seed=1)
    mishaps.repro(small, "kept", after=lambda _: small.set(seed=2))
    assert small.run("kept") == ["kept"]
    assert (small.root / "work/kept/seeds.txt").read_text() == "012"
    assert Chain.of(small.layout).origins["kept"].params == {"seed": 2}
    assert mishaps.repro(small, "kept") == []


def test_a_run_parses_the_params_once_for_all_stages_that_list_the_same_keys(small):
    small.set(seed=1)
    with mock.patch.object(param, "load_path", wraps=param.load_path) as parsing:
        assert len(small.run()) == 4
    assert parsing.call_count == 1
