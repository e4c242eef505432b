"""Converts protobuf messages to and from the JSON that users read and write."""

import base64
import functools
import math
import re
import reprlib
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from greenroom.core.errors import Fault, unknown_key

INT64_TYPES = (FieldDescriptor.CPPTYPE_INT64, FieldDescriptor.CPPTYPE_UINT64)  # protobuf's JSON quotes these
WELL_KNOWN_TYPES = {"Timestamp": "string", "FieldMask": "string", "Struct": "object", "ListValue": "array"}
SCALAR_TYPES = {
    FieldDescriptor.CPPTYPE_BOOL: "boolean",
    **dict.fromkeys((FieldDescriptor.CPPTYPE_DOUBLE, FieldDescriptor.CPPTYPE_FLOAT), "number"),
    **dict.fromkeys((FieldDescriptor.CPPTYPE_STRING, FieldDescriptor.CPPTYPE_ENUM), "string"),
}
# For each JSON type, the Python types that are one, and how an error message describes it.
JSON_TYPES: dict[str, tuple[Any, str]] = {
    "string": (str, "text (put it in quotes)"),
    "boolean": (bool, "true or false"),
    "integer": (int | float, "a whole number below 2^31"),
    "number": (int | float, "a finite number"),
    "object": (dict, "keys and values"),
    "array": (list, "a list of strings"),
}


def to_document(message: Message) -> dict[str, Any]:
    """Unlike protobuf's JSON, this has null for unset fields, 64-bit integers as numbers, and enums as labels."""
    document: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if is_map(field):
            document[field.name] = {key: value[key] for key in sorted(value, key=lambda key: (len(key), key))}
        elif field.is_repeated:
            document[field.name] = [_to_json(field, item) for item in value]
        else:
            unset = field.has_presence and not message.HasField(field.name)
            document[field.name] = None if unset else _to_json(field, value)
    return document


def _to_json(field: Any, value: Any) -> Any:
    if field.enum_type:
        return enum_value_label(field.enum_type, value)
    if field.message_type:
        return to_document(value) if is_submessage(field) else json_format.MessageToDict(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def enum_value_label(enum: Any, number: int) -> str:
    """An enum value as users see it: "deployed" for STATUS_DEPLOYED."""
    prefix = enum.values[0].name.removesuffix("UNSPECIFIED")
    return str(enum.values_by_number[number].name.removeprefix(prefix).lower())


def enum_names_by_label(enum: Any) -> dict[str, str]:
    """Maps each label of an enum to its name in the proto."""
    return {enum_value_label(enum, value.number): value.name for value in enum.values}


def enum_label(message: Message, field: str) -> str:
    """The label of an enum field's value, such as `deployed`."""
    return enum_value_label(message.DESCRIPTOR.fields_by_name[field].enum_type, getattr(message, field))


def field_or_none(message: Message, field: str) -> Any:
    """A field's value, or None if it is unset."""
    return getattr(message, field) if message.HasField(field) else None


def is_submessage(field: Any) -> bool:
    """Whether a field holds one of Greenroom's messages, and not a scalar or a well-known type."""
    return bool(field.message_type and field.message_type.full_name.startswith("greenroom."))


def is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def json_type(field: Any) -> str:
    """The JSON Schema type of one value of a field."""
    if field.message_type:
        return "object" if is_submessage(field) else WELL_KNOWN_TYPES[field.message_type.name]
    return SCALAR_TYPES.get(field.cpp_type, "integer")


def fill(message: Message, document: Any, path: str = "", strict: bool = False) -> list[Fault]:
    """Sets the valid fields of `document` in `message`, and returns a fault for each other one. Null sets nothing.

    By default keys may be in any letter case and numbers may be quoted, as in a file that a person wrote. `strict` is
    for API requests: keys are spelt as in the proto or in protobuf's JSON, and only 64-bit integers may be quoted.
    """
    if not isinstance(document, dict):
        return [_mismatch(path.rstrip(".") or ("body" if strict else "file"), "keys and values", document)]
    message.SetInParent()
    fields, faults = message.DESCRIPTOR.fields_by_name, []
    for key, value in document.items():
        name = key if strict else str(key).strip().lower()
        if not (field := api_field(message, name) if strict else fields.get(name)):
            faults.append(Fault(path + repr(str(key)[:100])[1:-1], _unknown_key(fields, name)))
        elif value is not None:
            faults += _fill_field(message, field, value, path + field.name, strict)
    return faults


def api_field(message: Message, key: str) -> Any:
    """The field that a request's key names, in snake case or in protobuf's camel case. None if there is none."""
    return next((field for field in message.DESCRIPTOR.fields if key in (field.name, field.json_name)), None)


def _unknown_key(fields: Any, name: str) -> str:
    for field in fields.values():
        if is_submessage(field) and not field.is_repeated and name in field.message_type.fields_by_name:
            return f"unknown key; did you mean {field.name}.{name}?"
    return unknown_key(name, [*fields])


def _fill_field(message: Message, field: Any, value: Any, path: str, strict: bool) -> list[Fault]:
    target, is_list = getattr(message, field.name), field.is_repeated and not is_map(field)
    if field.is_repeated and not isinstance(value, list if is_list else dict):
        return [_mismatch(path, "a list" if is_list else "keys and values", value)]
    if is_submessage(field) and is_list:
        return [fault for at, item in enumerate(value) for fault in fill(target.add(), item, f"{path}[{at}].", strict)]
    if is_submessage(field) and not field.is_repeated:
        return fill(target, value, f"{path}.", strict)
    item_field = field.message_type.fields_by_name["value"] if is_map(field) else field
    convert = functools.partial(_to_protobuf_json, item_field, strict)
    try:
        if is_map(field):
            converted: Any = {key: convert(item) for key, item in value.items()}
        else:
            converted = [*map(convert, value)] if is_list else convert(value)
        json_format.ParseDict({field.name: converted}, message)
    except (json_format.ParseError, ValueError, OverflowError, TypeError, KeyError):
        return [_mismatch(path, "values that are each " * field.is_repeated + _expectation(item_field), value)]
    return []


def _to_protobuf_json(field: Any, strict: bool, value: Any) -> Any:
    """One value as protobuf's parser takes it. Raises for a wrong value that the parser would accept."""
    kind, well_known = json_type(field), field.message_type.name if field.message_type else ""
    may_be_quoted = field.cpp_type in INT64_TYPES or (not strict and kind in ("integer", "number"))  # YAML's 1e-3
    has_type = isinstance(value, JSON_TYPES[kind][0]) or (may_be_quoted and isinstance(value, str))
    if not has_type or isinstance(value, bool) != (kind == "boolean"):
        raise TypeError
    if well_known in ("ListValue", "Struct") and not all(isinstance(item, str) for item in value):
        raise TypeError
    if field.enum_type:
        names = enum_names_by_label(field.enum_type)
        return value if value in names.values() else names[value]
    return re.sub("_+(.?)", lambda match: match[1].upper(), value) if well_known == "FieldMask" else value


def _expectation(field: Any) -> str:
    if field.enum_type:
        return f"one of {', '.join([*enum_names_by_label(field.enum_type)][1:])}"
    if field.message_type and field.message_type.name == "Timestamp":
        return "a time such as 2030-01-31T12:00:00Z"
    if field.cpp_type in INT64_TYPES:
        return "a whole number of at most 64 bits"
    return "base64" if field.type == field.TYPE_BYTES else JSON_TYPES[json_type(field)][1]


def _mismatch(path: str, expected: str, value: Any) -> Fault:
    return Fault(path, f"must be {expected}, not {reprlib.repr(value)}")
