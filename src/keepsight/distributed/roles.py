"""This process's place among those of a stage. Only Keepsight's own launcher makes it one of several."""

import os

LAUNCHED = "KEEPSIGHT_LAUNCHED"


def is_launched() -> bool:
    return LAUNCHED in os.environ


def is_silent() -> bool:
    """All processes work out the same outputs. The first of each machine writes them, and shows the progress."""
    return is_launched() and os.environ["LOCAL_RANK"] != "0"
