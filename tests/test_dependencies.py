"""Each stage must depend on the code and params that it reads."""

import re
import subprocess
import sys

import pytest
import yaml

import tiny
from keepsight.errors import KeepsightError
from keepsight.params import SCENARIOS
from keepsight.project.fingerprints import NEUTRAL, Imports
from workspace import REPOSITORY

STAGES = {
    name: stage.get("do", stage)
    for name, stage in yaml.safe_load((REPOSITORY / "dvc.yaml").read_text())["stages"].items()
    if name != "check"  # it runs after any change of the params, and its verdict is no result
}
IMPORTS = {scenario: Imports(REPOSITORY, scenario) for scenario in SCENARIOS}


def script(stage):
    return REPOSITORY / (stage["cmd"].split()[2].replace(".", "/") + ".py")


def names(paths, root=REPOSITORY):
    return {path.relative_to(root).as_posix().removeprefix("src/keepsight/") for path in paths}


@pytest.mark.parametrize("name", STAGES)
def test_a_stage_depends_on_its_code(name):
    assert {"src", f"work/code/{script(STAGES[name]).stem}.json"} & set(STAGES[name]["deps"])


def test_the_code_that_is_found_is_that_which_python_loads():
    program = (
        "import sys, stages.report, keepsight.scenarios.multi_label.report\n"
        "for name, module in sys.modules.items():\n"
        "    if name.startswith(('keepsight', 'stages')): print(module.__file__)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=REPOSITORY, text=True).splitlines()
    expected = names(path for line in loaded if (path := REPOSITORY / line).stem not in NEUTRAL)
    pages = {"report/comparison.html", "report/frame.html", "report/page.html"}
    assert names(IMPORTS["multi_label"].of_stage("report")) == expected | pages


def test_training_depends_on_what_methods_import_and_not_on_the_methods_or_reports():
    found = names(IMPORTS["class_incremental"].of_stage("train"))
    assert {"backbones/seams.py", "data/sources/tables.py", "scenarios/class_incremental/train.py"} <= found
    assert not [name for name in found if re.match("methods/|report/|metrics/|scenarios/multi_label|.*fetch", name)]


def test_every_form_of_import_is_followed(tmp_path):
    files = {
        "stages/mine.py": "import pack.first\ndef late():\n    from stages import extra",
        "stages/extra.py": "import memory",
        "src/memory.py": "",
        "src/pack/first.py": "from . import second\nfrom .third import name",
        "src/pack/second.py": "from pack.first import *",
        "src/pack/third.py": "import numpy",
    }
    tiny.write(tmp_path, files | {"src/pack/unused.py": ""})
    assert names(Imports(tmp_path, "generation").of_stage("mine"), tmp_path) == set(files)
    tiny.write(tmp_path, {"src/pack/third.py": "\ndef"})
    with pytest.raises(KeepsightError, match=r"src/pack/third\.py, line 2, is not valid Python"):
        Imports(tmp_path, "generation").of_stage("mine")


@pytest.mark.parametrize("name", [name for name in STAGES if not name.startswith(("zero_shot", "plan"))])
def test_a_stage_depends_on_exactly_the_params_that_it_reads(name):
    read = set(re.findall(r"\bparams\.(\w+)", script(STAGES[name]).read_text())) - {"datasets", "memory"}
    assert read == set(STAGES[name].get("params", []))


@pytest.mark.parametrize("name", ["check", "code", "shard", "plan", "similarity", "metrics", "report"])
def test_a_stage_without_a_model_does_not_import_torch(name):
    sources = {path for one in IMPORTS.values() for path in one.of_stage(name)}
    assert [path.name for path in sources if re.search(r"^(import|from) torch", path.read_text(), re.M)] == []


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_an_export_loads_without_dvc(scenario):
    sources = IMPORTS[scenario].reached([REPOSITORY / "src/keepsight/serving/model.py"])
    assert REPOSITORY / f"src/keepsight/scenarios/{scenario}/predict.py" in sources
    assert [path.name for path in sources if re.search(r"^\s*(import|from) dvc", path.read_text(), re.M)] == []
