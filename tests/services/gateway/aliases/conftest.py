import pytest


@pytest.fixture
async def gateway(gateway):
    """The alias `production` points to tiny_v1."""
    await gateway.call("CreateAlias", alias_id="production", submission=await gateway.submit_scored(top_k=1))
    return gateway
