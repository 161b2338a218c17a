"""Every method still gives the numbers that tests/pinned_numbers.py recorded."""

import json

import numpy as np
import pytest

from pinned_numbers import FILE, measured
from variants import VARIANTS, planned


@pytest.mark.parametrize("variant", VARIANTS, ids="-".join)
def test_losses_and_scores_are_the_pinned_ones(request, variant, tmp_path):
    pinned = json.loads(FILE.read_text())["-".join(variant)]
    found = measured(planned(request, variant, tmp_path / "w"), pinned["config"])
    for ours, theirs in zip(found["numbers"], pinned["numbers"], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-3 * np.abs(theirs).max())
