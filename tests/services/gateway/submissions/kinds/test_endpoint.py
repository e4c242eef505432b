import pytest

from greenroom.core.errors import BadInput, WrongState
from greenroom.protocols.endpoint_client import EndpointClient
from tests.support.gateway import HELLO

pytestmark = pytest.mark.anyio


@pytest.fixture
def gateway(gateway, monkeypatch):
    """Its model is an endpoint, whose list of models is faked so that nothing is called."""

    async def models(self, endpoint):
        return ["their-model"]

    monkeypatch.setattr(EndpointClient, "models", models)
    gateway.model = "https://models.invalid/v1"
    return gateway


async def test_an_endpoint_is_not_quantized_stored_or_load_tested_unasked(gateway):
    gateway.settings.background_stages = "family_friendly,profile"
    record = await gateway.wait(await gateway.submit())
    assert (record.submission_id, record.submission_type) == ("models-invalid_v1", "endpoint")
    assert (record.language_model, record.profile, record.best_of) == ("their-model", "", 1)
    ran = [stage.name for stage in record.stages if stage.attempts]
    assert ran == ["preflight", "template", "deploy", "stress_check", "family_friendly"]
    assert gateway.peers.requests["RenderTemplate"][0].endpoint == "https://models.invalid/v1#their-model"
    await gateway.act("Profile", record.submission_id)
    assert (await gateway.wait(record.submission_id)).latencies


async def test_an_endpoint_refuses_what_needs_weights(gateway):
    with pytest.raises(BadInput, match="profile: does not apply"):
        await gateway.submit(profile="int4")
    submission_id = await gateway.submit()
    with pytest.raises(BadInput, match="no weights to train"):
        await gateway.call("CreateChallenger", incumbent=submission_id)
    with pytest.raises(WrongState, match="no tokenizer here"):
        await gateway.call("RenderPrompt", submission=submission_id, conversation=HELLO)
