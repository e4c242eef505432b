"""The Python client. `Client` and `AsyncClient` have the same methods, and `to_document` turns a result into JSON.

with Client() as greenroom:
    submission = greenroom.submit("HuggingFaceTB/SmolLM2-135M-Instruct")
    reply = greenroom.chat(submission.submission_id, {"chat_history": [{"sender": "user", "message": "Hi!"}]})
"""

from greenroom.client.asynchronous import AsyncClient
from greenroom.client.client import Client
from greenroom.core.errors import (
    BadInput,
    Exhausted,
    Forbidden,
    GreenroomError,
    NotFound,
    Unauthenticated,
    Unavailable,
    WrongState,
)
from greenroom.core.io.proto_json import to_document

__all__ = [
    "AsyncClient",
    "BadInput",
    "Client",
    "Exhausted",
    "Forbidden",
    "GreenroomError",
    "NotFound",
    "Unauthenticated",
    "Unavailable",
    "WrongState",
    "to_document",
]
