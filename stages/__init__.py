"""One script per stage of dvc.yaml, run as `python -m stages.NAME`."""

import atexit
import gc
import sys
from pathlib import Path

# This project's own src/ comes before an installed Keepsight: it is the code that DVC hashes, and
# in a queued experiment it is that experiment's snapshot.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))

# Importing torch makes a million objects. Looking for cycles among them would slow every start and end.
gc.set_threshold(50_000)
atexit.register(gc.freeze)
