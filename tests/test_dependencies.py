"""The import walk, and what each stage and package may depend on."""

import ast
import re
import subprocess
import sys

import pytest
import yaml

import tiny
from keepsight.errors import KeepsightError
from keepsight.features import encoder
from keepsight.params import RESOURCES, Params, chain
from keepsight.pipeline import digests, graph, release
from workspace import REPOSITORY

STAGES = {
    name: stage.get("do", stage)
    for name, stage in yaml.safe_load((REPOSITORY / "dvc.yaml").read_text())["stages"].items()
}
WALK = digests.walk_of(REPOSITORY)
# They are for users' stored code. The library itself imports the modules that they stand for.
ALIASES = {"keepsight.methods.heads", "keepsight.methods.tuning", "keepsight.data.views", "keepsight.scaling.splitting"}
# A package imports only those after it. `errors`, `params` and `progress` serve them all.
LAYERS = (
    "testing commands pipeline service inference scenarios report methods learning features backbones "
    "data artifacts distributed metrics pictures"
)


def imports_of(name, path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (one.name for one in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, name
            yield from (node.module, *(f"{node.module}.{one.name}" for one in node.names))


def test_imports_point_down_and_only_the_benchmark_imports_methods():
    layers, wrong = LAYERS.split(), []
    assert {path.parent.name for path in release.PACKAGE.glob("*/__init__.py")} == {*layers, "scaling"}
    for name, path in release.modules().items():
        if path.suffix != ".py" or name in ("keepsight", "keepsight.__main__"):
            continue
        own = name.split(".")[1]
        allowed = layers[layers.index(own if own in layers else "distributed") :]
        if name.startswith("keepsight.commands.bench"):
            allowed = layers  # it tries the methods, and their contract
        elif own != "methods":
            allowed = [one for one in allowed if one != "methods"]
        for imported in imports_of(name, path):
            layer = imported.split(".")[1] if imported.startswith("keepsight.") else None
            if imported in ALIASES or (layer in layers and layer not in allowed):
                wrong.append((name, imported))
    assert wrong == []


def test_stored_formats_and_metrics_never_reach_torch():
    reached = WALK.reached(name for name in release.modules() if re.match(r"keepsight\.(artifacts|metrics)", name))
    assert [name for name, path in reached.items() if "torch" in imports_of(name, path)] == []


@pytest.mark.parametrize("name", STAGES)
def test_a_stage_depends_on_its_code(name):
    script = STAGES[name]["cmd"].split()[2].removeprefix("stages.")
    assert ({"src", release.PIN_FILE} if name == "code" else {f"work/code/{script}.json"}) <= set(STAGES[name]["deps"])


@pytest.mark.parametrize("stage", ["train", "changes", "features", "encode_appended"])
def test_training_and_encoding_reach_no_method_reader_or_report(stage):
    found = WALK.reached([f"stages.{stage}"])
    assert "keepsight.backbones.backbone" in found
    apart = r"methods|data\.readers|report|.*\.report$|metrics\.(?!arrays)|commands|inference|backbones.*fetch"
    assert not [name for name in found if re.match(rf"keepsight\.({apart})", name)]


def test_only_the_pipeline_and_what_drives_it_know_a_projects_layout():
    knowing = set()
    for name, path in release.modules().items():
        if path.suffix == ".py" and "keepsight.artifacts.layout" in imports_of(name, path):
            knowing.add(name.split(".")[1])
    assert knowing == {"pipeline", "commands", "testing"}


def test_one_function_teaches_a_task():
    """Outside the methods, which may call each other's, only it hands a lesson and a trainer to `learn`."""
    teaching = []
    for path in (*release.PACKAGE.rglob("*.py"), *(REPOSITORY / "benchmarks").rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())) if "methods" not in path.parts else ():
            if isinstance(node, ast.Call) and re.fullmatch(r".*\.learn\(.*, [tT]rainer.*\)", ast.unparse(node)):
                teaching.append(path.relative_to(REPOSITORY).as_posix())
    assert teaching == ["src/keepsight/learning/core.py"]


def test_the_encoders_digest_covers_all_code_that_can_change_a_feature():
    reached = WALK.reached(
        ["keepsight.features.encoder", "keepsight.pictures.reduction", "keepsight.scenarios.backbone"]
    )
    files = {path.relative_to(release.PACKAGE).as_posix() for path in reached.values() if path.stem != "__init__"}
    neutral = {
        *("errors.py", "home.py", "params.py", "progress.py", "yaml_reader.py", "metrics/arrays.py"),
        *("artifacts/backbone_info.py", "artifacts/identities.py", "artifacts/storage.py"),
        *("distributed/memory.py", "distributed/parallel.py", "distributed/roles.py"),
        *("features/libraries.py", "features/store.py", "scenarios/backbone.py"),
        *(f"backbones/generative/{name}.py" for name in ("alignment", "decoding", "loops", "qformer_text")),
    }
    assert files - neutral == set(encoder.CODE)


def test_a_method_depends_on_what_it_imports_and_on_no_other_method():
    found = digests.of_method(REPOSITORY, ["keepsight.methods.dfa_moe"])
    assert {"keepsight.methods.parts.experts", "keepsight.backbones.towers"} <= found.keys()
    assert not [name for name in found if re.search("gda|readers|report", name)]


def test_every_form_of_import_is_followed(tmp_path):
    files = {
        "stages/mine.py": "import pack.first\ndef late():\n    from stages import extra",
        "stages/extra.py": "import importlib\nimportlib.import_module('memory')",
        "src/memory.py": "from keepsight.data.views import ViewRequest",
        "src/pack/__init__.py": "import space.inner",
        "src/space/inner.py": "if TYPE_CHECKING:\n    import pack.unused",
        "src/pack/first.py": "from . import second\nfrom .third import name",
        "src/pack/second.py": "from pack.first import *",
        "src/pack/third.py": "import numpy",
    }
    tiny.write(tmp_path, files | {"src/pack/unused.py": ""})
    found = digests.walk_of(tmp_path).reached(["stages.mine"])
    assert {path for path in found.values() if path.is_relative_to(tmp_path)} == {tmp_path / name for name in files}
    assert "keepsight.artifacts.views" in found
    tiny.write(tmp_path, {"src/pack/third.py": "\ndef"})
    with pytest.raises(KeepsightError, match=r"src/pack/third\.py, line 2, is not valid Python"):
        digests.walk_of(tmp_path).reached(["stages.mine"])


def test_every_stage_reads_exactly_the_params_that_it_lists(encoded, tmp_path, monkeypatch):
    """`Params.only` refuses any other key, so this looks for listed ones that would rerun a stage for nothing."""
    living = {"appended": ["near"], "appending": "update", "score_ahead": False, "changes": [{"id": 2, "after": 1}]}
    workspace = encoded.copy(tmp_path / "w", method="proker", tasks=chain(1), upstream=["far"], **living)
    read = set()

    def watched(self, key):
        if type(self) is not Params and key in Params.model_fields:
            read.add(key)
        return object.__getattribute__(self, key)

    monkeypatch.setattr(Params, "__getattribute__", watched)
    for stage in graph.expand(REPOSITORY / "dvc.yaml", workspace.params):
        name, arguments = graph.script_of(stage.command)
        if name != "backbone":
            read.clear()
            workspace.call(name, only=(arguments or [None])[0])
            assert read - set(RESOURCES) == set(stage.params), stage.command


def test_a_real_process_runs_the_stages_without_a_model_and_never_imports_torch(encoded, tmp_path):
    workspace = encoded.copy(tmp_path / "w", method="gda").plan().train().call("evaluate")
    (workspace.layout.params).write_text(yaml.safe_dump(workspace.params.model_dump()))
    program = (
        "import sys, pathlib\n"
        "from keepsight.artifacts.layout import Layout\n"
        "from keepsight.params import load\n"
        "from keepsight.pipeline.stages import check, code, encode_appended, metrics, plan, report, shard\n"
        "from keepsight.pipeline.stages import shard_appended, similarity, views\n"
        "layout = Layout(pathlib.Path())\n"
        "params = load(layout.params)\n"
        "shard.shard(layout, params, 'animals'), views.views(layout, params, 'animals')\n"
        "for stage in (code, check, shard_appended, encode_appended, plan, similarity, metrics, report):\n"
        "    getattr(stage, stage.__name__.rpartition('.')[2])(layout, params)\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=workspace.layout.root, check=True)
    assert "gda on animals" in (workspace.layout.results / "summary.txt").read_text()


@pytest.mark.parametrize("module", ["model", "classifier"])
def test_a_model_in_memory_needs_no_dvc(module):
    found = WALK.reached([f"keepsight.inference.{module}"])
    assert "keepsight.learning.core" in found
    assert [name for name, path in found.items() if any(one.startswith("dvc") for one in imports_of(name, path))] == []
