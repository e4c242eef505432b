"""Messages as the JSON documents that users read and write."""

import base64
import math
import reprlib
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from greenroom.core.errors import Fault
from greenroom.core.settings import unknown_key

LIST_VALUE, STRUCT = "google.protobuf.ListValue", "google.protobuf.Struct"


def to_document(message: Message) -> dict[str, Any]:
    """Unlike proto JSON: null for what is unset, 64-bit integers as numbers, and enums as plain words."""
    document: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if is_map(field):
            document[field.name] = {key: value[key] for key in sorted(value, key=lambda key: (len(key), key))}
        elif field.is_repeated:
            document[field.name] = [_plain(field, item) for item in value]
        else:
            unset = field.has_presence and not message.HasField(field.name)
            document[field.name] = None if unset else _plain(field, value)
    return document


def _plain(field: Any, value: Any) -> Any:
    if field.enum_type:
        return enum_word(field.enum_type, value)
    if field.message_type:
        return to_document(value) if is_ours(field) else json_format.MessageToDict(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def enum_word(enum: Any, number: int) -> str:
    prefix = enum.values[0].name.removesuffix("UNSPECIFIED")
    return str(enum.values_by_number[number].name.removeprefix(prefix).lower())


def enum_words(enum: Any) -> dict[str, str]:
    """Each value's name, by the word that documents have for it."""
    return {enum_word(enum, value.number): value.name for value in enum.values}


def word(message: Message, field: str) -> str:
    """The value of an enum field, as documents spell it."""
    return enum_word(message.DESCRIPTOR.fields_by_name[field].enum_type, getattr(message, field))


def given(message: Message, field: str) -> Any:
    """A field's value, or None if it is unset."""
    return getattr(message, field) if message.HasField(field) else None


def is_ours(field: Any) -> bool:
    """Whether a field is a message with fields of its own, and not a value or a well-known type."""
    return bool(field.message_type and field.message_type.full_name.startswith("greenroom."))


def is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def fill(message: Message, document: Any, path: str = "") -> list[Fault]:
    """Sets all that is sound in `document`, and returns every fault. Null leaves a field unset."""
    if not isinstance(document, dict):
        return [Fault(path.rstrip(".") or "file", f"must hold keys and values, not {reprlib.repr(document)}")]
    message.SetInParent()
    fields, faults = message.DESCRIPTOR.fields_by_name, []
    for key, value in document.items():
        name = str(key).strip().lower()
        if name not in fields:
            faults.append(Fault(f"{path}{key}", _unknown(name, fields)))
        elif value is not None:
            faults += _fill_field(message, fields[name], value, path + name)
    return faults


def _unknown(name: str, fields: Any) -> str:
    for field in fields.values():
        if is_ours(field) and not field.is_repeated and name in field.message_type.fields_by_name:
            return f"unknown key; did you mean {field.name}.{name}?"
    return unknown_key(name, list(fields))


def _fill_field(message: Message, field: Any, value: Any, path: str) -> list[Fault]:
    if is_ours(field) and not field.is_repeated:
        return fill(getattr(message, field.name), value, f"{path}.")
    if is_ours(field) and isinstance(value, list):
        items = getattr(message, field.name)
        return [fault for i, item in enumerate(value) for fault in fill(items.add(), item, f"{path}[{i}].")]
    expected, fits = _expectation(field, value)
    try:
        if fits:
            json_format.ParseDict({field.name: value}, message)
            return []
    except (json_format.ParseError, OverflowError, TypeError):
        pass
    return [Fault(path, f"must be {expected}, not {reprlib.repr(value)}")]


def _expectation(field: Any, value: Any) -> tuple[str, bool]:
    if field.message_type and field.message_type.full_name == LIST_VALUE:
        return "a list of strings", isinstance(value, list) and all(isinstance(item, str) for item in value)
    if field.message_type and field.message_type.full_name == STRUCT:
        return "keys and values", isinstance(value, dict) and all(isinstance(key, str) for key in value)
    if field.message_type:
        return "a list", False
    if field.type == FieldDescriptor.TYPE_STRING:
        return "text (put it in quotes)", isinstance(value, str)
    if field.type == FieldDescriptor.TYPE_BOOL:
        return "true or false", isinstance(value, bool)
    number = "a finite number" if field.type == FieldDescriptor.TYPE_DOUBLE else "a whole number below 2^31"
    return number, type(value) in (int, float, str)  # YAML reads 1e-3 as a string
