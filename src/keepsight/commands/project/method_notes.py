"""What `keepsight use` has found out about a method. Asking the method itself imports torch, which is slow.

A note serves only to check and describe a choice. No stage reads one.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.storage import digest_of
from keepsight.params import Params
from keepsight.pipeline import release
from keepsight.pipeline.fingerprints import Fingerprints

FOLDER = "keepsight-methods"

Answer = TypeVar("Answer")


def noted(layout: Layout, params: Params, question: object, kind: type[Answer], ask: Callable[[], Answer]) -> Answer:
    """`ask()`, unless it has answered before with the same code and settings.

    The `repr` of `question` holds all else that the answer depends on. A refusal is not noted.
    """
    settings = [params.scenario, params.method, params.tuning, params.all_bindings]
    code = [release.pin(), sorted(Fingerprints(layout).of_files(["gin", "src"]).items())]
    note = layout.scratch() / FOLDER / f"{digest_of(ascii([question, settings, code]).encode())}.json"
    form = TypeAdapter(kind)
    with suppress(OSError, ValidationError):
        return form.validate_json(note.read_bytes())
    answer = ask()
    with suppress(OSError):  # it only saves time
        note.parent.mkdir(exist_ok=True)
        note.write_bytes(form.dump_json(answer))
    return answer
