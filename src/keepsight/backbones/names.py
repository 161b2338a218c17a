"""From the name in `params.yaml` to the place where the weights come from."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveInt, TypeAdapter, ValidationError

from keepsight.errors import KeepsightError, unknown
from keepsight.params import read_document

DEFAULT = "clip-vit-b32"
SMALL_CAPTIONER = "smolvlm-256m"


@dataclass(frozen=True)
class Source:
    """`model` and `weights` are open_clip's name and tag, or another library's name."""

    kind: Literal["open_clip", "timm", "transformers"]
    model: str
    weights: str | None = None
    patch_size: PositiveInt | None = None  # lets `image_size` be checked before the download
    decoding: dict[str, Any] = field(default_factory=dict)  # changes to a generative model's `Decoding`
    image_size: PositiveInt | None = None  # its own, where a preset names that
    qformer_text: str | None = None  # a BERT, whose layers let a BLIP-2's Q-Former read text
    revisions: dict[str, str] = field(default_factory=dict)  # a commit for each repository on the hub
    second: "Source | None" = None  # a further image tower, for methods on frozen features

    @property
    def towers(self) -> list["Source"]:
        """Itself, and its second tower if it has one."""
        return [self, self.second] if self.second else [self]

    @property
    def generates(self) -> bool:
        return self.kind == "transformers"

    @property
    def has_text(self) -> bool:
        return self.kind != "timm"

    @property
    def folders(self) -> list[Path]:
        """Those on this machine that it is read from."""
        is_path = self.generates or self.model.startswith("local-dir:")
        names = [self.model.removeprefix("local-dir:") if is_path else None, self.qformer_text]
        own = [Path(name) for name in names if name and Path(name).is_dir()]
        return own + self.second.folders if self.second else own


def resolve(name: str, catalogue: Path) -> Source:
    entries = {str(key): entry for key, entry in read_document(catalogue).items()}
    if name in entries:
        return _checked(entries[name], f"{name} in pipeline/{catalogue.name}")
    prefix, _, rest = name.partition(":")
    if not rest:
        hint = "Or name ARCHITECTURE:TAG, hf-hub:REPO and local-dir:FOLDER, timm:NAME and transformers:REPO."
        raise KeepsightError(f"{unknown('backbone', name, entries)} {hint}")
    if prefix == "timm":
        return Source("timm", rest)
    if prefix == "transformers":
        return Source("transformers", rest.removeprefix("local-dir:"))
    _require_config(name)
    return Source("open_clip", name) if prefix in ("hf-hub", "local-dir") else Source("open_clip", prefix, rest)


def _checked(entry: Any, place: str) -> Source:
    if not isinstance(entry, dict):
        raise KeepsightError(f"{place} must hold `key: value` pairs, with at least `kind` and `model`.")
    keys = [one.name for one in fields(Source)]
    if strangers := [key for key in entry if key not in keys]:
        raise unknown(f"key of {place},", strangers[0], keys)
    if entry.get("second") is not None:
        second = _checked(entry["second"], f"`second` of {place}")
        if second.kind != "timm" or second.second or entry.get("kind") == "transformers":
            raise KeepsightError(f"{place}: `second` is one ViT of `kind: timm`, beside a backbone that classifies.")
    try:
        source = TypeAdapter(Source).validate_python(entry)
    except ValidationError as error:
        fault = error.errors()[0]
        raise KeepsightError(f"{place}: `{'.'.join(map(str, fault['loc']))}`: {fault['msg']}.") from error
    has_place = source.model.startswith(("hf-hub:", "local-dir:"))
    if not source.weights and source.kind == "open_clip" and not has_place:
        raise KeepsightError(f"{place} needs `weights`: a tag.")
    if source.weights and source.kind == "open_clip" and has_place:
        raise KeepsightError(f"{place} cannot have `weights`, because {source.model} brings its own.")
    if source.kind == "open_clip":
        _require_config(source.model)
    return source


def _require_config(model: str) -> None:
    scheme, _, folder = model.partition(":")
    if scheme == "local-dir" and not (Path(folder) / "open_clip_config.json").is_file():
        raise KeepsightError(f"Backbone folder {folder} has no open_clip_config.json. Name the folder that holds it.")


def display_name(name: str) -> str:
    """The name as results give it: without the path of this machine."""
    start, scheme, folder = name.partition("local-dir:")
    return start + scheme + Path(folder).name
