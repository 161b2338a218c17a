"""BLEU-4, CIDEr and SPICE, by pycocoevalcap and times 100."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.spice import spice as spice_module
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from keepsight.metrics.arrays import Array

Tokenizer = Literal["simple", "ptb"]
Texts = Sequence[Sequence[str]]  # for each image

# As the Penn Treebank has it: numbers and hyphenated words stay whole, and n't and 's come apart.
_WORD = re.compile(r"\d+(?:[.,:]\d+)+|\w+(?=n't\b)|n't\b|'(?:s|re|ve|ll|d|m)\b|\w+(?:[-/]\w+)*|[&#%$]")


def tokenized(texts: Texts, tokenizer: Tokenizer) -> list[list[str]]:
    """Lower-case words with spaces between, and no punctuation. "ptb" is the benchmarks' own, and needs Java."""
    if tokenizer == "simple":
        return [[" ".join(_WORD.findall(text.lower().replace("\u2019", "'"))) for text in one] for one in texts]
    # The full stop keeps an empty last text from losing its line.
    lines = {n: [{"caption": " ".join([*text.split(), "."])} for text in one] for n, one in enumerate(texts)}
    return list(PTBTokenizer().tokenize(lines).values())


def bleu4(references: Texts, candidates: Texts) -> float:
    scores, _ = Bleu(4).compute_score(dict(enumerate(references)), dict(enumerate(candidates)), verbose=0)
    return 100 * float(scores[3])


def cider(references: Texts, candidates: Texts) -> Array:
    """For each image. Words weigh by how rare they are among these references."""
    scores: Array = Cider().compute_score(dict(enumerate(references)), dict(enumerate(candidates)))[1]
    return 100 * scores


def has_spice() -> bool:
    """Without its Stanford models, pycocoevalcap would start a download."""
    return bool(shutil.which("java")) and any(
        Path(spice_module.__file__).parent.glob("lib/stanford-corenlp-*-models.jar")
    )


def spice(references: Texts, candidates: Texts) -> float:
    return 100 * float(spice_module.Spice().compute_score(dict(enumerate(references)), dict(enumerate(candidates)))[0])
