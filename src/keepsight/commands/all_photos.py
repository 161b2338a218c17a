"""`keepsight export --all-photos`: the last run's model, taught again with its test photos too."""

from dataclasses import replace
from pathlib import Path

from keepsight.errors import KeepsightError
from keepsight.inference import model_files
from keepsight.inference.estimator import working
from keepsight.inference.living_classifier import LivingClassifier
from keepsight.inference.living_tagger import LivingTagger
from keepsight.learning.own_code import OwnCode
from keepsight.learning.tagging import Demand
from keepsight.pipeline.finished import Finished


def learned(run: Finished, checkpoint: Path) -> Finished:
    """From the stored features, as an edit is made. The new checkpoint is written to that folder."""
    run = replace(run, learns_all=True)
    if (record := run.record()) is None or "outputs" not in record.arrays:
        raise KeepsightError(
            f"--all-photos needs a classifier or a tagger whose method can be edited, as keepsight can. "
            f"This run's {run.stamp.method} cannot learn its test photos afterwards."
        )
    bundle = replace(run.bundle, checkpoint=checkpoint)
    with working(OwnCode(bundle.code)):
        if run.stamp.scenario == "multi_label":
            tagger = model_files.load(run.bundle, LivingTagger, record)[0].correct({})
            tagger.core.save(checkpoint)
            bundle = replace(bundle, about=replace(bundle.about, thresholds=tagger.thresholds(Demand()).tolist()))
        else:
            classifier = model_files.load(run.bundle, LivingClassifier, record)[0].correct({})
            classifier.core.save(checkpoint)
            bundle = replace(bundle, novelty=lambda: classifier.novelty)
    return replace(run, bundle=bundle)
