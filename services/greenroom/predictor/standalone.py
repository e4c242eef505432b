"""A predictor without a mesh, which serves the HTTP routes itself, as a KServe container must."""

import time
from collections.abc import AsyncGenerator

from greenroom.core.errors import NotFound
from greenroom.predictor.model import Model
from greenroom.v1.generation_pb2 import Reply, ReplyUpdate
from greenroom.v1.predictor_pb2 import PredictRequest
from greenroom.v1.submission_pb2 import Spec


class StandalonePredictor:
    """Implements the HTTP routes' `Backend` for a single model."""

    def __init__(self, model: Model, name: str, spec: Spec) -> None:
        self._model, self._name, self._spec, self._created = model, name, spec, int(time.time())

    async def listing(self) -> dict[str, int]:
        return {self._name: self._created}

    async def settings(self, name: str, seed: int | None = None) -> PredictRequest:
        if name != self._name:
            raise NotFound(f"there is no model {name}; this predictor serves {self._name}")
        return self._model.default_request(self._spec)

    async def predict(self, request: PredictRequest) -> Reply:
        return await self._model.reply(request)

    def stream(self, request: PredictRequest) -> AsyncGenerator[ReplyUpdate, None]:
        return self._model.stream(request)
