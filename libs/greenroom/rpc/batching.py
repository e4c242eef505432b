"""Splits many messages into batches that each fit in one request."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from google.protobuf.message import Message

from greenroom.rpc.policy import MAX_MESSAGE_BYTES

M = TypeVar("M", bound=Message)


def message_batches(messages: Iterable[M], max_count: int) -> Iterator[list[M]]:
    batch, size = list[M](), 0
    for message in messages:
        if batch and (len(batch) == max_count or size + message.ByteSize() > MAX_MESSAGE_BYTES // 2):
            yield batch
            batch, size = [], 0
        batch.append(message)
        size += message.ByteSize()
    if batch:
        yield batch
