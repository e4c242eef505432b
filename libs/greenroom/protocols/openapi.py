"""The OpenAPI document of a transcoded service, from its protos: their fields, rules and comments."""

import functools
import importlib.resources
import json
import re
from typing import Any

from google.protobuf.descriptor import ServiceDescriptor

from greenroom.core import VERSION
from greenroom.core.io.proto_json import INT64_TYPES, enum_label, enum_names_by_label, is_map, is_submessage, json_type
from greenroom.protocols.bindings import Binding, bindings
from greenroom.protocols.handler import STATUS_CODES, Json
from greenroom.v1.access_pb2 import access
from greenroom.v1.validate_pb2 import field as validation  # type: ignore[attr-defined]

RULES = {
    "min_len": "minLength",
    "max_len": "maxLength",
    "min_items": "minItems",
    "max_items": "maxItems",
    "gte": "minimum",
    "lte": "maximum",
    "gt": "exclusiveMinimum",
    "lt": "exclusiveMaximum",
    "pattern": "pattern",
    "unique": "uniqueItems",
}
ID = {"name": "id", "in": "path", "required": True, "schema": {"type": "string", "pattern": "^[^/:]+$"}}
STREAMS = "Server-sent events. The `data` of each is one message, and of the last `[DONE]`, or else an error."
ERROR_FIELDS = {
    "code": {"type": "integer", "description": "The gRPC status code."},
    "status": {"type": "string", "description": "The code's name, such as NOT_FOUND."},
    "message": {"type": "string"},
    "faults": {"type": "array", "items": {"$ref": "#/components/schemas/Fault"}},
}
ERROR_DETAIL = {"type": "object", "required": [*ERROR_FIELDS], "properties": ERROR_FIELDS}
ERROR = {"type": "object", "required": ["error"], "properties": {"error": ERROR_DETAIL}}


@functools.cache
def document(service: ServiceDescriptor, has_tokens: bool) -> Json:
    schemas, paths = _Schemas(), dict[str, Json]()
    for binding in bindings(service):
        operations = paths.setdefault(binding.path, {})
        operations[binding.verb.lower()] = _operation(binding, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Greenroom", "version": VERSION, "description": _comment(service)},
        "paths": paths,
        "security": [{"token": []}] if has_tokens else [],
        "components": {
            "schemas": dict(sorted(schemas.by_name.items())) | {"Error": ERROR},
            "responses": {"Error": {"description": "An error.", "content": _content("#/components/schemas/Error")}},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(binding: Binding, schemas: "_Schemas") -> Json:
    method = binding.method
    role = enum_label(method.GetOptions().Extensions[access], "role")
    fields = [field for field in method.input_type.fields if field.name != binding.field]
    response = schemas.reference(method.output_type)
    success: Json = {"description": _comment(method.output_type) or "Done.", "content": _content(response)}
    if method.server_streaming:
        event = {"type": "object", "properties": {"data": {"type": "string"}}, "x-message": {"$ref": response}}
        success = {"description": STREAMS, "content": {"text/event-stream": {"schema": event}}}
    error_codes = map(str, sorted({*STATUS_CODES.values(), 413, 500}))
    operation: Json = {
        "operationId": binding.operation,
        "description": f"{_comment(method)}\n\nThe least role is {role}.",
        "parameters": [ID] if binding.field else [],
        "responses": {"200": success, **{code: {"$ref": "#/components/responses/Error"} for code in error_codes}},
    }
    if binding.has_body:
        body = schemas.of_fields(fields, with_rules=True)
        operation["requestBody"] = {"required": "required" in body, "content": {"application/json": {"schema": body}}}
        return operation
    for field in fields:
        schema = schemas.of_value(field) | _rules(field)
        parameter = {"name": field.name, "in": "query", "description": _comment(field), "schema": schema}
        operation["parameters"].append(parameter | {"required": _is_required(field)})
    return operation


class _Schemas:
    """A message has one schema in requests and responses, so only a request's top-level fields show rules."""

    def __init__(self) -> None:
        self.by_name: dict[str, Json] = {}

    def reference(self, message: Any) -> str:
        if (name := message.full_name.removeprefix("greenroom.v1.")) not in self.by_name:
            self.by_name[name] = {}  # a placeholder, in case the message is recursive
            self.by_name[name] = self.of_fields(message.fields, with_rules=False) | {"description": _comment(message)}
        return f"#/components/schemas/{name}"

    def of_fields(self, fields: Any, with_rules: bool) -> Json:
        required = [field.name for field in fields if with_rules and _is_required(field)]
        properties = {}
        for field in fields:
            schema = self._of_field(field) | (_rules(field) if with_rules else {})
            schema = schema if field.name in required else {"anyOf": [schema, {"type": "null"}]}
            properties[field.name] = schema | ({"description": text} if (text := _comment(field)) else {})
        return {"type": "object", "properties": properties} | ({"required": required} if required else {})

    def of_value(self, field: Any) -> Json:
        if is_submessage(field):
            return {"$ref": self.reference(field.message_type)}
        if field.enum_type:
            return {"type": "string", "enum": [*enum_names_by_label(field.enum_type), *field.enum_type.values_by_name]}
        if field.cpp_type in INT64_TYPES:
            return {"type": ["integer", "string"]}
        if field.type == field.TYPE_BYTES:
            return {"type": "string", "contentEncoding": "base64"}
        return {"type": json_type(field)} | ({"format": "int32"} if json_type(field) == "integer" else {})

    def _of_field(self, field: Any) -> Json:
        if is_map(field):
            return {"type": "object", "additionalProperties": self.of_value(field.message_type.fields_by_name["value"])}
        return {"type": "array", "items": self.of_value(field)} if field.is_repeated else self.of_value(field)


def _rules(field: Any) -> Json:
    rules = field.GetOptions().Extensions[validation]
    fields = getattr(rules, kind).ListFields() if (kind := rules.WhichOneof("type")) else []
    return {RULES[rule.name]: value for rule, value in fields if rule.name in RULES}


def _is_required(field: Any) -> bool:
    rules, limits = field.GetOptions().Extensions[validation], _rules(field)
    has_minimum = limits.get("minLength") or limits.get("minItems") or 0 in rules.enum.not_in
    refuses_empty = "pattern" in limits and not re.match(limits["pattern"], "")
    return bool(rules.required or (not field.has_presence and (has_minimum or refuses_empty)))


def _content(reference: str) -> Json:
    return {"application/json": {"schema": {"$ref": reference}}}


def _comment(descriptor: Any) -> str:
    return _comments().get(descriptor.full_name, "")


@functools.cache
def _comments() -> dict[str, str]:
    return dict(json.loads(importlib.resources.files("greenroom.v1").joinpath("comments.json").read_bytes()))
