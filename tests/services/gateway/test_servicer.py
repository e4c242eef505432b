from unittest.mock import Mock

from greenroom.gateway.api.servicer import GatewayServicer
from tests.support.gateway import METHODS


def test_every_rpc_has_a_handler():
    servicer = GatewayServicer(Mock())
    assert [method for method in METHODS if not hasattr(servicer, method)] == []
