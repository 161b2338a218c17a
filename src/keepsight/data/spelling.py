"""When two spellings of a label are the same, and when one may be a slip for the other."""

import re

# The full-width forms that Chinese and Japanese keyboards type, and the typographic minus.
AS_ASCII = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)} | {0x2212: ord("-")}
# A terminal's colour codes, the NULs that pad a fixed-width export, and marks of no width.
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_BETWEEN_WORDS = re.compile(r"(?<=[^\W_])(?![ _]+-\d)[ _\-\u2010-\u2014]+(?=[^\W_])")
_LEADING_NUMBER = re.compile(r"(n?\d+)[.\-_ ]+(?=[^\W\d_])")
_SHORTEST_WITH_SLIP = 5  # letters. Shorter words that differ by one, such as bear and beer, are mostly other words.
_SHORTEST_WITH_PLURAL = 3


def spelling_key(label: str) -> str:
    """Without letter case or a full stop, and with a space for whatever parts two words. -1 and A- keep their signs."""
    text = re.sub(r"(?<=[^\W\d_]{2})\.$", "", single_spaced(label).translate(AS_ASCII))
    return _BETWEEN_WORDS.sub(" ", text).casefold()


def single_spaced(text: str) -> str:
    """With plain spaces for no-break ones, and without the invisible marks that pasted text brings."""
    return " ".join(_INVISIBLE.sub("", text).split())


def leading_number(label: str) -> str | None:
    """As 4133 is in 4133_gala_apple."""
    found = _LEADING_NUMBER.match(label)
    return found[1] if found else None


def may_be_slip(first: str, second: str) -> bool:
    """Whether two keys differ only in their spaces, by a plural, or by one letter within a long word."""
    if first == second:
        return False
    if first.replace(" ", "") == second.replace(" ", ""):
        return not re.search(r"\d \d", first + second)  # 1-12 is not 11-2
    words, others = first.split(), second.split()
    differing = [(word, other) for word, other in zip(words, others, strict=False) if word != other]
    if len(words) != len(others) or len(differing) != 1:
        return False
    shorter, longer = sorted(differing[0], key=len)
    if not (shorter + longer).isalpha() or len(shorter) < _SHORTEST_WITH_PLURAL:
        return False
    if longer in (shorter + "s", shorter + "es", shorter.removesuffix("y") + "ies"):
        return True
    return len(longer) >= _SHORTEST_WITH_SLIP and shorter[0] == longer[0] and _one_slip_apart(shorter, longer)


def stems(key: str) -> set[str]:
    """Two keys share one of these if they are equal, or if `may_be_slip`. Few others do."""
    words, joined = key.split(), key.replace(" ", "")
    found = {joined}
    if len(joined) >= _SHORTEST_WITH_PLURAL:
        found.update(joined[:at] + joined[at + 1 :] for at in range(len(joined)))
    for at, word in enumerate(words):
        for ending in ("es", "ies"):
            found.add("".join([*words[:at], word.removesuffix(ending), *words[at + 1 :]]))
    return found


def _one_slip_apart(shorter: str, longer: str) -> bool:
    """A letter is missing or wrong, or two neighbours have changed places."""
    start = next((at for at, letter in enumerate(shorter) if letter != longer[at]), len(shorter))
    ours, theirs = shorter[start:], longer[start:]
    if len(ours) != len(theirs):
        return ours == theirs[1:]
    return ours[1:] == theirs[1:] or ours == theirs[1::-1] + theirs[2:]
