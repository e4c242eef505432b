import logging

import pytest
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from greenroom.core.errors import BadInput, Fault, as_greenroom_error
from greenroom.core.settings import load_settings
from greenroom.core.telemetry.setup import RedactingExporter, Telemetry, log_to, span_context

HUB_TOKEN, S3_KEY, PASSWORD = f"hf_{'aB3' * 12}", "an/S3+secret-key", "p%40ssword-of-ours"


def test_a_key_that_a_library_quotes_reaches_no_error_log_or_span(tmp_path, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    settings = load_settings(home=tmp_path, s3_secret_key=S3_KEY)
    load_settings(database=f"postgresql://me:{PASSWORD}@db/greenroom")
    secrets = [HUB_TOKEN, S3_KEY, PASSWORD, "p@ssword-of-ours", "0123signature"]
    cause = ValueError(f"bad header {' '.join(secrets[:-1])} at /a?X-Amz-Signature=0123signature")

    log_to(handler := logging.FileHandler(tmp_path / "log"))
    logging.getLogger("some.library").error("it failed", exc_info=cause)
    handler.close()
    (telemetry := Telemetry("gateway", settings)).traces.keep(trace_id := "1" * 32)
    telemetry.tracer_provider.add_span_processor(SimpleSpanProcessor(RedactingExporter(sent := InMemorySpanExporter())))
    with pytest.raises(ValueError), telemetry.tracer.start_as_current_span("stage", span_context(trace_id, "2" * 16)):
        raise cause

    faults = BadInput.of(Fault("model", str(cause))).faults
    spans = telemetry.traces.read(trace_id), sent.get_finished_spans()[0].to_json()
    for text in map(str, (as_greenroom_error(cause), faults, (tmp_path / "log").read_text(), *spans)):
        assert "bad header" in text and not [secret for secret in secrets if secret in text]
    assert S3_KEY not in repr(settings)


def test_a_faulty_token_is_not_quoted():
    with pytest.raises(BadInput, match="16 to 512") as error:
        load_settings(admin_token="too short")
    assert "too short" not in str(error.value)


def test_the_key_of_a_judge_or_an_endpoint_is_hidden_as_it_is_sent(monkeypatch):
    monkeypatch.setenv("JUDGES_KEY", "the-key-of-a-judge\n")
    monkeypatch.setenv("THEIR_KEY", " the-key-of-an-endpoint")
    judge = {"url": "http://127.0.0.1:1/v1", "model": "m", "rubric": "r", "api_key_variable": "JUDGES_KEY"}
    load_settings(judges={"own": judge}, endpoint_keys={"http://127.0.0.1:1": "THEIR_KEY"})
    assert "the-key" not in str(as_greenroom_error(ValueError("refused: the-key-of-a-judge, the-key-of-an-endpoint")))
