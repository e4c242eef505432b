"""Column types that hold a protobuf message, so that queries take and return messages."""

from typing import TypeVar

import sqlalchemy as sa
from google.protobuf import json_format
from google.protobuf.message import Message

M = TypeVar("M", bound=Message)


class ProtoBytes(sa.TypeDecorator[M]):
    """A message in protobuf's wire format, which parses about 100 times faster than JSON."""

    impl, cache_ok = sa.LargeBinary, True

    def __init__(self, message_type: type[M]) -> None:
        super().__init__()
        self.message_type = message_type

    def process_bind_param(self, value: M | None, dialect: sa.Dialect) -> bytes | None:
        return None if value is None else value.SerializeToString()

    def process_result_value(self, value: bytes | None, dialect: sa.Dialect) -> M | None:
        return None if value is None else self.message_type.FromString(value)


class ProtoJson(sa.TypeDecorator[M]):
    """A message as protobuf's JSON, in a text column."""

    impl, cache_ok = sa.Text, True

    def __init__(self, message_type: type[M]) -> None:
        super().__init__()
        self.message_type = message_type

    def process_bind_param(self, value: M | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else json_format.MessageToJson(value, indent=None)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> M | None:
        return None if value is None else json_format.Parse(value, self.message_type())
