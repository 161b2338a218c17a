"""The VQA challenge's accuracy: an answer is fully right when three people gave it."""

import re
from collections.abc import Sequence

_PUNCTUATION = ';/[]"{}()=+\\_-><@`,?!'
_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_CONTRACTED = """
    ain't aren't can't could've couldn't couldn't've didn't doesn't don't hadn't hadn't've hasn't haven't he'd he'd've
    he's how'd how'll how's isn't it'd it'd've it'll ma'am mightn't mightn't've might've mustn't must've needn't not've
    o'clock oughtn't shan't she'd've should've shouldn't shouldn't've somebody'd somebody'd've somebody'll somebody's
    someone'd someone'd've someone'll someone's something'd something'd've something'll that's there'd there'd've
    there're there's they'd they'd've they'll they're they've 'twas wasn't we'd've we've weren't what'll what're what's
    what've when's where'd where's where've who'd who'd've who'll who's who've why'll why're why's won't would've
    wouldn't wouldn't've y'all y'all'll y'all'd've you'd you'd've you'll you're you've
"""
# Each with one apostrophe missing.
_SPELLINGS = {
    word[:place] + word[place + 1 :]: word
    for word in _CONTRACTED.split()
    for place in range(len(word))
    if word[place] == "'"
}
_WORDS = {"none": "0", **{word: str(number) for number, word in enumerate(_NUMBERS)}, **_SPELLINGS}


def normalised(answer: str) -> str:
    """Lower case, digits for small numbers, mended contractions, and neither articles nor punctuation."""
    text = " ".join(answer.split())
    thousands = re.search(r"\d,\d", text)
    # A mark between words becomes a space, unless it also stands beside one.
    marks = {mark: "" if thousands or f"{mark} " in text or f" {mark}" in text else " " for mark in _PUNCTUATION}
    words = re.sub(r"\.(?!\d)", "", text.translate(str.maketrans(marks))).lower().split()
    return " ".join(_WORDS.get(word, word) for word in words if word not in ("a", "an", "the"))


def accuracy(answer: str, given: Sequence[str]) -> float:
    """From 0 to 1: min(matches / 3, 1), averaged over the ways of leaving one person out.

    With fewer than four people that could never reach 1, so there any match is right.
    """
    ours = normalised(answer)
    same = [normalised(one) == ours for one in given]
    if len(given) < 4:
        return float(any(same))
    return sum(min((sum(same) - left_out) / 3, 1) for left_out in same) / len(same)
