"""Traces and metrics of a submission, as the command line shows them and as OTLP exports them."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2, metrics_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from greenroom.gateway.pipeline.stages.registry import PIPELINE
from tests.support.mesh import QUICK_FLAGS


class Receiver:
    """An OTLP/gRPC receiver, from the protocol's own stubs."""

    def __init__(self):
        self.spans, self.metrics = {}, set()

    def Export(self, request, context):
        if isinstance(request, metrics_service_pb2.ExportMetricsServiceRequest):
            self.metrics |= {m.name for r in request.resource_metrics for s in r.scope_metrics for m in s.metrics}
            return metrics_service_pb2.ExportMetricsServiceResponse()
        for resource in request.resource_spans:
            service = next(a.value.string_value for a in resource.resource.attributes if a.key == "service.name")
            self.spans |= {s.span_id.hex(): (s.trace_id.hex(), service) for c in resource.scope_spans for s in c.spans}
        return trace_service_pb2.ExportTraceServiceResponse()


@pytest.fixture
def receiver():
    server, servicer = grpc.server(ThreadPoolExecutor(2)), Receiver()
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(servicer, server)
    metrics_service_pb2_grpc.add_MetricsServiceServicer_to_server(servicer, server)
    servicer.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield servicer
    server.stop(0)


@pytest.mark.slow
def test_a_submission_is_one_trace_here_and_over_otlp(new_home, tiny, receiver):
    home = new_home(OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url)
    record = home.json("submit", tiny, *QUICK_FLAGS)
    spans, waterfall = home.json("trace")["spans"], home.run("trace").stdout
    home.run("down")

    (root,) = [span for span in spans if span["parent_span_id"] is None]
    assert [span["name"] for span in spans if span["parent_span_id"] == root["span_id"]] == list(PIPELINE)
    assert {span["parent_span_id"] for span in spans if span is not root} <= {span["span_id"] for span in spans}
    assert all(span["seconds"] > 0 for span in spans)
    services = {"gateway", "quantizer", "storage", "deployer", "predictor", "stress_checker"}
    assert {span["service"] for span in spans} == services
    assert all(name in waterfall for name in (*PIPELINE, "write shards", "load model", "█"))

    assert {span["span_id"]: (record["trace_id"], span["service"]) for span in spans}.items() <= receiver.spans.items()
    assert receiver.metrics >= {
        *("greenroom.stage.duration", "greenroom.requests", "greenroom.request.duration"),
        *("greenroom.quantizer.bytes", "greenroom.storage.bytes", "greenroom.predictor.tokens"),
    }
