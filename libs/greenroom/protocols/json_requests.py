"""A request from JSON or from a query. It takes what responses are written as, and protobuf's own JSON too."""

import contextlib
import reprlib
from collections.abc import Iterable
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from greenroom.core.errors import BadInput, Fault, refuse
from greenroom.core.io.parsing import parse_json
from greenroom.core.io.proto_json import enum_words, is_map, is_ours
from greenroom.core.settings import unknown_key

WIDE = (FieldDescriptor.CPPTYPE_INT64, FieldDescriptor.CPPTYPE_UINT64)  # which protobuf's JSON puts in quotes
WELL_KNOWN = {"Timestamp": "string", "FieldMask": "string", "Struct": "object", "ListValue": "array"}
PYTHON_TYPES = {"string": (str,), "boolean": (bool,), "integer": (int, float), "number": (int, float)}
PYTHON_TYPES |= {"object": (dict,), "array": (list,)}


def json_type(field: Any) -> str:
    """Of one of its values."""
    if field.message_type:
        return "object" if is_ours(field) else WELL_KNOWN[field.message_type.name]
    kinds = {field.CPPTYPE_BOOL: "boolean", field.CPPTYPE_DOUBLE: "number", field.CPPTYPE_FLOAT: "number"}
    return (kinds | dict.fromkeys((field.CPPTYPE_STRING, field.CPPTYPE_ENUM), "string")).get(field.cpp_type, "integer")


def from_body(message: Message, body: bytes) -> None:
    try:
        refuse(_fill(message, parse_json(body) if body else {}, ""))
    except RecursionError:
        raise BadInput.of(Fault("body", "is nested too deeply")) from None
    except ValueError as error:
        raise BadInput.of(Fault("body", f"is not JSON: {error}")) from None


def from_query(message: Message, parameters: Iterable[tuple[str, str]]) -> None:
    fields, document = _by_name(message), dict[str, Any]()
    for key, text in parameters:
        if key in document:
            raise BadInput.of(Fault(key, "is given twice"))
        document[key] = text
        if key in fields and json_type(fields[key]) != "string":
            with contextlib.suppress(ValueError, RecursionError):
                document[key] = text if (value := parse_json(text)) is None else value
    refuse(_fill(message, document, ""))


def _by_name(message: Message) -> dict[str, Any]:
    return {name: field for field in message.DESCRIPTOR.fields for name in (field.json_name, field.name)}


def _fill(message: Message, document: Any, path: str) -> list[Fault]:
    if not isinstance(document, dict):
        return [Fault(path.rstrip(".") or "body", f"must be an object, not {reprlib.repr(document)}")]
    message.SetInParent()
    fields, faults = _by_name(message), []
    for key, value in document.items():
        if key not in fields:
            faults.append(Fault(path + ascii(key)[1:-1][:100], unknown_key(key, [*message.DESCRIPTOR.fields_by_name])))
        elif value is not None:
            faults += _fill_field(message, fields[key], value, path + fields[key].name)
    return faults


def _fill_field(message: Message, field: Any, value: Any, path: str) -> list[Fault]:
    own, is_list = getattr(message, field.name), field.is_repeated and not is_map(field)
    if field.is_repeated and not isinstance(value, list if is_list else dict):
        return [Fault(path, f"must be {'a list' if is_list else 'an object'}, not {reprlib.repr(value)}")]
    if is_ours(field) and is_list:
        return [fault for index, item in enumerate(value) for fault in _fill(own.add(), item, f"{path}[{index}].")]
    if is_ours(field) and not field.is_repeated:
        return _fill(own, value, f"{path}.")
    try:
        if is_map(field):
            plain: Any = {key: _plain(field.message_type.fields_by_name["value"], item) for key, item in value.items()}
        else:
            plain = [_plain(field, item) for item in value] if is_list else _plain(field, value)
        json_format.ParseDict({field.name: plain}, message)
    except (json_format.ParseError, ValueError, OverflowError) as error:
        return [Fault(path, str(error).encode(errors="replace").decode()[:300])]
    return []


def _plain(field: Any, value: Any) -> Any:
    """As protobuf's parser wants it, which would also take a number in quotes, and an enum's number."""
    kind = json_type(field)
    if type(value) not in PYTHON_TYPES[kind] and not (field.cpp_type in WIDE and isinstance(value, str)):
        raise ValueError(f"must be of the type {kind}, not {reprlib.repr(value)}")
    if field.enum_type:
        words = enum_words(field.enum_type)
        if value not in words and value not in field.enum_type.values_by_name:
            raise ValueError(f"must be one of {', '.join([*words][1:])}, not {reprlib.repr(value)}")
        return words.get(value, value)
    if field.message_type and field.message_type.name == "FieldMask":
        first, *rest = value.split("_")
        return first + "".join(part[:1].upper() + part[1:] for part in rest)
    return value
