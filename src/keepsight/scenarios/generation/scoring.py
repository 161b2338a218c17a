"""The choices in pipeline/scoring.yaml."""

import shutil
from pathlib import Path
from typing import get_args

from keepsight.errors import KeepsightError, unknown
from keepsight.metrics.captions import Tokenizer
from keepsight.params import read_document


def read_tokenizer(pipeline: Path) -> Tokenizer:
    name: Tokenizer = read_document(pipeline / "scoring.yaml").get("tokenizer")
    if name not in get_args(Tokenizer):
        raise unknown("tokenizer in pipeline/scoring.yaml", name, get_args(Tokenizer))
    if name == "ptb" and not shutil.which("java"):
        raise KeepsightError("The ptb tokenizer needs Java. Install it, or choose `simple` in pipeline/scoring.yaml.")
    return name
