"""Which learned classes another dataset has too."""

import re
from collections.abc import Sequence

# PASCAL VOC's names for COCO's classes.
SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def shared_classes(learned: Sequence[str], others: Sequence[str]) -> dict[int, int]:
    """Places in `learned` -> places in `others`. Letter case, spaces and punctuation do not count."""
    places = {_key(name): place for place, name in enumerate(others)}
    return {place: places[_key(name)] for place, name in enumerate(learned) if _key(name) in places}


def _key(name: str) -> str:
    plain = re.sub(r"[\s_./-]+", "", name.casefold())
    return SYNONYMS.get(plain, plain)
