"""The requests and answers of the server, as its OpenAPI description gives them."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from keepsight.metrics.answers import USUAL_REJECT_RATE
from keepsight.service.served import Ask


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid")

    top: int | None = Field(None, ge=1, description="Also give so many of the likeliest classes.")
    reject: bool | None = Field(None, description="Give no label to a photo of none of the classes.")
    reject_rate: float | None = Field(
        None,
        gt=0,
        lt=1,
        description=f"The share of known photos that may be turned away; {USUAL_REJECT_RATE} if unsaid.",
    )
    question: str = Field("", max_length=1000, description="For a model that writes text. Without it, it captions.")

    def ask(self, usual: Ask) -> Ask:
        rate = self.reject_rate or usual.reject_rate
        if self.reject is not None:
            rate = (rate or USUAL_REJECT_RATE) if self.reject else None
        return Ask(self.top or usual.top, rate, self.question.strip())


class Likely(BaseModel):
    label: str
    id: str | None = None
    probability: float


class Label(BaseModel):
    """From a model with one label a photo."""

    path: str | None = Field(description="The upload's file name.")
    label: str | None = Field(description="The class's name, or null if the photo was rejected.")
    id: str | None = Field(None, description="The class's folder name or table value.")
    top: list[Likely] | None = None
    novelty: float | None = Field(None, description="The share of the classes' own photos that look less strange.")


class Tags(BaseModel):
    """From a model with several tags a photo."""

    path: str | None
    labels: list[str] = Field(description="The tags above their thresholds, likeliest first.")
    probabilities: dict[str, float]


class Text(BaseModel):
    """From a model that writes text."""

    path: str | None
    text: str


class KnownClass(BaseModel):
    id: str
    name: str


class ModelInfo(BaseModel):
    version: str = Field(description="As in the header X-Keepsight-Model of each answer.")
    runtime: str
    scenario: str
    classes: list[KnownClass]
    fault: str | None = Field(description="Why a newer model on the disk is not the one that is served.")


class Refusal(BaseModel):
    error: str


_CAUSES = {
    400: "The model cannot answer with these options.",
    401: "The token is missing or wrong.",
    403: "The Host or Origin is a foreign one.",
    408: "The upload took too long.",
    413: "The upload is too large.",
    422: "The image cannot be read, or the request is malformed.",
    503: "The server is overloaded.",
}
REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": Refusal, "description": cause} for status, cause in _CAUSES.items()
}
# The server reads the form itself, so that it can refuse a request before its body arrives.
_FORM = {"type": "object", "required": ["file"], "properties": {"file": {"type": "string", "format": "binary"}}}
UPLOAD = {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FORM}}}}
