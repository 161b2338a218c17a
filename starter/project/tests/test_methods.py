"""Holds this project's own methods to Keepsight's contract. It needs pytest, and no network."""

from pathlib import Path

import pytest

from keepsight.testing import check_method, own_methods

PROJECT = Path(__file__).parents[1]


@pytest.mark.parametrize(("scenario", "method"), own_methods(PROJECT))
def test_the_contract(scenario, method):
    check_method(method, scenario, PROJECT)
