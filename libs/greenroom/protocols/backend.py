"""What the OpenAI and KServe routes call. The gateway and a standalone predictor each implement it."""

from collections.abc import AsyncGenerator
from typing import Protocol

from greenroom.v1.generation_pb2 import Reply, ReplyUpdate
from greenroom.v1.predictor_pb2 import PredictRequest


class Backend(Protocol):
    async def listing(self) -> dict[str, int]:
        """The name of each served model, and its creation time in Unix seconds."""

    async def settings(self, name: str, seed: int | None = None) -> PredictRequest:
        """A new request with a model's settings and no prompt. Raises NotFound or WrongState if it is not served."""

    async def predict(self, request: PredictRequest) -> Reply: ...

    def stream(self, request: PredictRequest) -> AsyncGenerator[ReplyUpdate, None]: ...
