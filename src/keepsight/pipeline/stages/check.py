"""Find mistakes in params.yaml before any long work, and clear away the outputs of dropped stages."""

from keepsight.layout import Layout
from keepsight.params import Params
from keepsight.project.checks import check_params, require_datasets
from keepsight.project.pruning import prune


def check(layout: Layout, params: Params) -> None:
    require_datasets(layout, params)
    check_params(layout, params).save(layout.checked)
    prune(layout, params)
