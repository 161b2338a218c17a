"""Find the images of an appended dataset that the run has already."""

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.repeats import Repeats
from keepsight.data.repeats import find
from keepsight.params import Params


def repeats(layout: Layout, params: Params, dataset: str) -> None:
    earlier = params.learned[: params.learned.index(dataset)]
    found = find(layout.data, earlier, dataset) if params.appending == "update" else Repeats()
    Repeats(found.ids).save(layout.repeats(dataset))  # without the notes, whose wording must not rerun the encoding
