"""Find mistakes in params.yaml before any long work, and clear away the outputs of dropped stages."""

from keepsight.layout import Layout
from keepsight.params import Params
from keepsight.project.checks import check_params, require_datasets
from keepsight.project.pruning import prune
from keepsight.storage import write_json
from stages.running import run


def check(layout: Layout, params: Params) -> None:
    require_datasets(layout, params)
    write_json(layout.checked, check_params(layout, params))
    prune(layout, params)


if __name__ == "__main__":
    run(check)
