"""Checks a message against the protovalidate rules in its proto, and returns a fault for each violation."""

import reprlib

import protovalidate
from google.protobuf.message import Message

from greenroom.core.errors import Fault


def violations(message: Message) -> list[Fault]:
    faults = []
    for violation in protovalidate.collect_violations(message):
        elements = violation.proto.field.elements if violation.proto.field else []
        path = ".".join(f"{e.field_name}[{e.subscript.value}]" if e.subscript else e.field_name for e in elements)
        value = violation.field_value
        found = f", not {reprlib.repr(value)}" if isinstance(value, int | float | str) else ""
        faults.append(Fault(path, violation.proto.message + found))
    return faults
