"""Channel options: deadlines, gRPC's retries and size limits, derived from each method's proto options."""

import json
from typing import Any

from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.descriptor_pb2 import MethodOptions

from greenroom.rpc.status import MAX_METADATA_BYTES

MAX_MESSAGE_BYTES = 16 * 2**20
READ_SECONDS, CALL_SECONDS, STREAM_SECONDS = 30, 3600, 24 * 3600
WITHOUT_DEADLINE = {"greenroom.v1.TetherService.Attach"}  # it lasts as long as a training job
RETRY = {
    "maxAttempts": 4,
    "initialBackoff": "0.1s",
    "maxBackoff": "1s",
    "backoffMultiplier": 2,
    "retryableStatusCodes": ["UNAVAILABLE"],
}
LIMITS: list[tuple[str, Any]] = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_metadata_size", MAX_METADATA_BYTES),
]
PING_SECONDS = 30  # a machine that vanishes closes no connection
PINGS: list[tuple[str, Any]] = [
    ("grpc.keepalive_time_ms", 1000 * PING_SECONDS),
    ("grpc.http2.max_pings_without_data", 0),
]
SERVER_OPTIONS: list[tuple[str, Any]] = [
    *LIMITS,
    ("grpc.so_reuseport", 0),  # or two meshes could share a port unawares
    ("grpc.http2.min_ping_interval_without_data_ms", 1000 * PING_SECONDS // 2),
]


def channel_options(service: ServiceDescriptor, balancing: str = "pick_first") -> list[tuple[str, Any]]:
    methods = []
    for method in service.methods:
        if method.full_name in WITHOUT_DEADLINE:
            continue
        level = method.GetOptions().idempotency_level
        streams = method.server_streaming or method.client_streaming
        unary_seconds = READ_SECONDS if level == MethodOptions.NO_SIDE_EFFECTS else CALL_SECONDS
        seconds = STREAM_SECONDS if streams else unary_seconds
        config = {"name": [{"service": service.full_name, "method": method.name}], "timeout": f"{seconds}s"}
        # Streams are not retried: gRPC would restart their work without telling the caller.
        methods.append(config | ({"retryPolicy": RETRY} if level and not streams else {}))
    return [
        *LIMITS,
        ("grpc.service_config", json.dumps({"methodConfig": methods, "loadBalancingConfig": [{balancing: {}}]})),
        ("grpc.enable_http_proxy", 0),
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 2000),
    ]
