"""Fills a request message from an HTTP request's JSON body or query string."""

import contextlib
from collections.abc import Iterable
from typing import Any

from google.protobuf.message import Message

from greenroom.core.errors import BadInput, Fault, raise_faults
from greenroom.core.io.parsing import parse_json
from greenroom.core.io.proto_json import api_field, fill, json_type


def from_body(message: Message, body: bytes) -> None:
    try:
        raise_faults(fill(message, parse_json(body) if body else {}, strict=True))
    except RecursionError:
        raise BadInput.of(Fault("body", "is nested too deeply")) from None
    except ValueError as error:
        raise BadInput.of(Fault("body", f"is not JSON: {error}")) from None


def from_query(message: Message, parameters: Iterable[tuple[str, str]]) -> None:
    """The value of a field that is not a string is read as JSON."""
    document: dict[str, Any] = {}
    for key, text in parameters:
        if key in document:
            raise BadInput.of(Fault(key, "is given twice"))
        document[key] = text
        if (field := api_field(message, key)) and json_type(field) != "string":
            with contextlib.suppress(ValueError):
                document[key] = text if (value := parse_json(text)) is None else value
    raise_faults(fill(message, document, strict=True))
