"""Mistakes that the user can mend, and how they reach the terminal."""

import difflib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class KeepsightError(Exception):
    """A fault in the input. The message says what to change."""


def unknown(kind: str, name: object, known: Iterable[str]) -> KeepsightError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    folded = {option.casefold(): option for option in known}
    close = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    advice = f"Did you mean '{folded[close[0]]}'?" if close else f"Choose from: {brief(folded.values())}."
    return KeepsightError(f"Unknown {kind} '{name}'. {advice}")


def brief(items: Iterable[object], limit: int = 30) -> str:
    """Items on one line, cut after `limit`."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - limit} more" if len(words) > limit else ""
    return ", ".join(words[:limit]) + rest


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End the program with a message, not a traceback, for bad input or a failing disk."""
    try:
        yield
    except (KeepsightError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
