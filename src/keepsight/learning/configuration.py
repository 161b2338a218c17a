"""Build a method from gin. A method exists when `gin/<name>.gin` does: there is no other registry."""

import dataclasses
import os
import re
import sys
import tokenize
import typing
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import gin
from pydantic import TypeAdapter, ValidationError

from keepsight.errors import KeepsightError, unknown
from keepsight.learning.method import Method
from keepsight.storage import digest

PAPER = "paper"  # the tuning that adds nothing to a method's own file


def resolve(folder: Path, name: str, tuning: str = PAPER, bindings: Sequence[str] = ()) -> str:
    """The method's whole configuration as gin text: its file, its tuning's file, then the bindings."""
    if name not in (methods := sorted(path.stem for path in folder.glob("*.gin"))):
        raise unknown("method", name, methods)
    if tuning not in (tunings := [PAPER, *sorted({path.parent.name for path in folder.glob("*/*.gin")})]):
        raise unknown("tuning", tuning, tunings)
    gin.clear_config()
    for path in (folder / f"{name}.gin", folder / tuning / f"{name}.gin"):
        if path.is_file():
            with _blame(f"{folder.name}/{path.relative_to(folder).as_posix()}"):
                gin.parse_config(path.read_text(encoding="utf-8-sig"))
    for binding in bindings:
        _bind(binding)
    config: str = gin.config_str()
    for macro in re.findall(r"^(\w+) = ", config, re.MULTILINE):
        if macro != "METHOD" and f"%{macro}" not in config:
            raise KeepsightError(f"In gin/, `{macro} = ...` sets nothing. Write {_method_class().__name__}.{macro}.")
    build(config)
    return config


def build(config: str) -> Method:
    """The method that `config` describes, with every setting checked against its annotation."""
    gin.clear_config()
    with _blame("The method's configuration"):
        gin.parse_config(config)
        method = _method_class()()
    hints = typing.get_type_hints(type(method), include_extras=True)
    for field in dataclasses.fields(method):
        value = getattr(method, field.name)
        try:
            TypeAdapter(hints[field.name]).validate_python(value, strict=True)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise KeepsightError(f"{type(method).__name__}.{field.name} = {value!r}: {reason}.") from error
    return method


def code_digests(source: Path) -> dict[str, str]:
    """Digests of the imported method modules under `source`, so that no other method's code causes retraining."""
    inside = f"{source.resolve()}{os.sep}"
    files = {name: getattr(module, "__dict__", {}).get("__file__") or "" for name, module in sys.modules.copy().items()}
    return {
        name: digest(Path(file))
        for name, file in sorted(files.items())
        if file.startswith(inside) and (name.startswith("keepsight.methods.") or name.partition(".")[0] != "keepsight")
    }


def _method_class() -> type[Method]:
    try:
        chosen: type[Method] = gin.query_parameter("%METHOD").configurable.wrapper
    except ValueError as error:
        raise KeepsightError("The method's gin file needs a line `METHOD = @YourClass`.") from error
    return chosen


def _bind(binding: str) -> None:
    """Apply `Class.setting = value`. For a setting of the method itself, the class may be left out."""
    method = _method_class()
    key, equals, value = (part.strip() for part in binding.partition("="))
    if not (key and equals and value):
        raise KeepsightError(f"Binding '{binding}' must have the form 'setting = value'.")
    owner, _, setting = key.rpartition(".")
    if owner in ("", method.__name__):
        if setting not in (settings := [field.name for field in dataclasses.fields(method)]):
            raise unknown(f"setting of {method.__name__}", setting, settings)
        key = f"{method.__name__}.{setting}"
    elif not re.search(rf"@{re.escape(owner)}\b", gin.config_str()):
        raise KeepsightError(f"Binding '{binding}' is for {owner}, which {method.__name__} does not use. Remove it.")
    with _blame(f"Binding '{binding}'"):
        gin.parse_config(f"{key} = {value}")


@contextmanager
def _blame(place: str) -> Iterator[None]:
    """Turn gin's long messages into one line that names the place."""
    try:
        yield
    except (SyntaxError, tokenize.TokenError) as error:
        line = f" in line {error.lineno}" if place.endswith(".gin") and isinstance(error, SyntaxError) else ""
        raise KeepsightError(
            f"{place} cannot be read{line}. Write values as in Python: 0.001, True, None, 'text in quotes'."
        ) from error
    except (ValueError, TypeError, ImportError, OSError) as error:
        raise KeepsightError(f"{place}: {str(error).strip().splitlines()[0]}") from error
