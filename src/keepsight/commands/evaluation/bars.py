"""The least that a model must reach for `keepsight evaluate` to end with success."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from keepsight.errors import KeepsightError, brief

MISSED = 3  # the exit code. Bad input gives 1, and a mistyped option 2.


@dataclass(frozen=True)
class Bars:
    """In percent, and `max_drop` in points."""

    min_accuracy: float | None = None
    min_f1: float | None = None
    min_class_precision: float | None = None
    min_class_recall: float | None = None
    max_drop: float | None = None

    def require_sensible(self, is_tagger: bool, has_earlier: bool) -> None:
        for key, value in vars(self).items():
            option = f"--{key.replace('_', '-')}"
            if value is not None and not 0 <= value <= 100:
                raise KeepsightError(f"{option} takes a number from 0 to 100.")
            if value is not None and 0 < value <= 1 and key != "max_drop":
                raise KeepsightError(
                    f"{option} is in percent, so nearly any model reaches {value:g}. Say {100 * value:g}."
                )
        if self.min_f1 is not None and not is_tagger:
            raise KeepsightError("--min-f1 serves a model with tags. For one label a photo, say --min-accuracy.")
        if self.max_drop is not None and not has_earlier:
            raise KeepsightError("--max-drop needs the earlier model, as --against DIR.")

    def missed(self, found: Mapping[str, Any]) -> Iterator[str]:
        """A class has no recall without a photo, and no precision if it is never given. It then misses no bar."""
        for measure, key, least in (("accuracy", "accuracy", self.min_accuracy), ("F1", "f1", self.min_f1)):
            if least is not None and (found[key] or 0) < least:
                yield f"The {measure} is {found[key] or 0:.2f}, below {least:g}."
        for key, least in (("precision", self.min_class_precision), ("recall", self.min_class_recall)):
            scored = [known for known in found["classes"] if known[key] is not None]
            if least is not None and (low := [known for known in scored if known[key] < least]):
                listed = brief((f"{known['id']} ({known[key]:.2f})" for known in low), 10)
                yield f"The {key} is below {least:g} for {listed}."
        if self.max_drop is not None:
            measure, key = ("F1", "f1") if "f1" in found else ("accuracy", "accuracy")
            if round(drop := (found["against"][key] or 0) - (found[key] or 0), 9) > self.max_drop:
                yield f"The {measure} fell by {drop:.2f} points, which is more than {self.max_drop:g}."
