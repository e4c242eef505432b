import os
import socket
import sys

import pytest

from greenroom.core.errors import Forbidden
from greenroom.rpc.peer_account import account_of, require_own_account

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells")


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "::1"])
def test_a_connection_has_its_account_only_while_it_is_open(host):
    """The kernel gives root as the owner of a closed socket, and what was sent before the close is still served."""
    try:
        server = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError:
        pytest.skip(f"this machine has no {host}")
    with server, socket.create_connection(listener := server.getsockname()[:2]) as client, server.accept()[0]:
        peer = client.getsockname()[:2]
        assert account_of(peer, listener) == os.geteuid()
        client.close()
        with pytest.raises(Forbidden):
            require_own_account(peer, [listener])
