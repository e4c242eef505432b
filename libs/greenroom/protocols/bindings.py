"""The routes that the protos' `google.api.http` annotations give a service's methods."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from google.api import annotations_pb2
from google.protobuf.descriptor import ServiceDescriptor

VARIABLE = re.compile(r"\{(?P<field>\w+)=(?P<before>\w+/)\*(?P<after>[\w/]*)\}")


class Binding(NamedTuple):
    method: Any  # its descriptor
    operation: str  # the method's name, plus the collection for an additional binding: GetTraceOfJob
    verb: str
    path: str  # with {id} where the annotation has a star
    field: str  # the request field that the path sets, if any
    name: str  # that field's value, with {id} in it
    has_body: bool


def bindings(service: ServiceDescriptor) -> Iterator[Binding]:
    for method in service.methods:
        first = method.GetOptions().Extensions[annotations_pb2.http]
        for rule in (first, *first.additional_bindings):
            verb = rule.WhichOneof("pattern")
            found = VARIABLE.search(template := getattr(rule, verb))
            field, name = (found["field"], f"{found['before']}{{id}}{found['after']}") if found else ("", "")
            operation = method.name if rule is first else f"{method.name}Of{name.partition('s/')[0].title()}"
            yield Binding(method, operation, verb.upper(), VARIABLE.sub(name, template), field, name, bool(rule.body))
