"""Work out the scenario's scores, forgetting and SCR."""

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.storage import digest_of
from keepsight.data.catalogue import Catalogue
from keepsight.params import Params
from keepsight.pipeline import results
from keepsight.scenarios.choice import scenario_named


def metrics(layout: Layout, params: Params) -> None:
    stamped = {
        "scenario": params.scenario,
        "image_size": params.image_size,
        "precision": params.precision,
        "shots": params.shots,
        "test_shots": params.test_shots,
        "upstream_budget": params.upstream_budget,
        "sample_seed": params.sample_seed,
        "scored_on": params.scored_on,
        "seed": params.seed,
        "edits": digest_of(repr(params.edits).encode())[:12] if params.edits else "",
    }
    left_out = Catalogue(layout.pipeline).pool(params.pool, without=params.datasets)
    results.write(layout, scenario_named(params.scenario).measure, len(params.tasks), stamped, left_out)
