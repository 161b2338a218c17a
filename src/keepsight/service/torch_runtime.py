"""Any model that `keepsight.load` opens, for the server."""

import io
import threading
from collections.abc import Sequence

from PIL import Image

from keepsight.artifacts.bundle import Bundle
from keepsight.artifacts.images import Blob, MemoryBlob
from keepsight.errors import KeepsightError
from keepsight.inference.model import Model
from keepsight.metrics.answers import USUAL_REJECT_RATE
from keepsight.pictures.reduction import reduced_file
from keepsight.service.served import Ask, Row, Served


class TorchModel(Served):
    runtime = "torch"

    def __init__(self, bundle: Bundle, trust_code: bool, version: str) -> None:
        super().__init__(bundle.about, version)
        self._model = Model(bundle, trust_code)
        self._turn = threading.Lock()  # a tower's hooks serve one pass at a time
        self._refusal_to_reject: str | None = None
        self._read_everything()

    def require_answerable(self, ask: Ask) -> None:
        super().require_answerable(ask)
        if ask.reject_rate and self._refusal_to_reject:
            raise KeepsightError(self._refusal_to_reject)

    def _prepare(self, content: bytes) -> Blob:
        _, small = reduced_file(content, self.about.rendering)
        return MemoryBlob(content=small)

    def _answer(self, images: Sequence[Blob], ask: Ask) -> list[Row]:
        with self._turn:
            rows = self._model.predict(images, None, ask.question, top=ask.top, reject=ask.reject_rate or False)
        for row in rows:
            del row["path"]
        return rows

    def _read_everything(self) -> None:
        """A `Model` reads each of its parts when an answer first needs it."""
        Image.new("RGB", (64, 64), "grey").save(blank := io.BytesIO(), "PNG")
        images = [self._prepare(blank.getvalue())]
        if self.about.scenario == "class_incremental":
            try:
                self._answer(images, Ask(reject_rate=USUAL_REJECT_RATE))
                return
            except KeepsightError as error:
                self._refusal_to_reject = str(error)
        self._answer(images, Ask())
