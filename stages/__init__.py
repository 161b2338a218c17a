"""One script per stage of dvc.yaml, run as `python -m stages.NAME`."""

import sys
from pathlib import Path

# This project's own src/ comes before an installed Keepsight: it is the code that DVC hashes, and
# in a queued experiment it is that experiment's snapshot.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))
