"""dvc.yaml must list the code and params that each stage reads."""

import ast
import re

import pytest
import yaml

from keepsight.params import SCENARIOS
from workspace import REPOSITORY

STAGES = {
    name: stage.get("do", stage)
    for name, stage in yaml.safe_load((REPOSITORY / "dvc.yaml").read_text())["stages"].items()
    if name != "check"  # it runs after any change of the params, and its verdict is no result
}
# These report, time, validate, name paths or hold settings. They cannot change a byte of an output.
NEUTRAL = re.compile(r".*/(__init__|errors|progress|layout|params|parallel|running|roles|memory)\.py")


def script(stage):
    return REPOSITORY / (stage["cmd"].split()[2].replace(".", "/") + ".py")


def imported(path, scenario, found):
    """The project's files that `path` imports, at any depth, with the scenario's steps among them."""
    if path in found or not path.is_file():
        return found
    found.add(path)
    text = path.read_text()
    modules = [f"keepsight.scenarios.{scenario}.{name}" for name in re.findall(r'step\(.*?, "(\w+)"\)', text)]
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom):
            modules += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    for module in modules:
        imported(REPOSITORY / "src" / (module.replace(".", "/") + ".py"), scenario, found)
    return found


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("name", STAGES)
def test_a_stage_depends_on_all_the_code_that_it_imports(name, scenario):
    deps = [REPOSITORY / dep.replace("${scenario}", scenario) for dep in STAGES[name]["deps"]]
    assert all(dep.exists() for dep in deps if dep.is_relative_to(REPOSITORY / "src"))
    code = {path for path in imported(script(STAGES[name]), scenario, set()) if not NEUTRAL.match(path.as_posix())}
    assert {path for path in code if not any(path.is_relative_to(dep) for dep in deps)} == set()


@pytest.mark.parametrize("name", [name for name in STAGES if not name.startswith(("zero_shot", "plan"))])
def test_a_stage_depends_on_exactly_the_params_that_it_reads(name):
    read = set(re.findall(r"\bparams\.(\w+)", script(STAGES[name]).read_text())) - {"datasets", "memory"}
    assert read == set(STAGES[name].get("params", []))


@pytest.mark.parametrize("name", ["check", "shard", "plan", "similarity", "metrics", "report"])
def test_a_stage_without_a_model_does_not_import_torch(name):
    sources = {path for one in SCENARIOS for path in imported(REPOSITORY / "stages" / f"{name}.py", one, set())}
    assert [path.name for path in sources if re.search(r"^(import|from) torch", path.read_text(), re.M)] == []


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_an_export_loads_without_dvc(scenario):
    sources = imported(REPOSITORY / "src/keepsight/serving/model.py", scenario, set())
    assert REPOSITORY / f"src/keepsight/scenarios/{scenario}/predict.py" in sources
    assert [path.name for path in sources if re.search(r"^\s*(import|from) dvc", path.read_text(), re.M)] == []
