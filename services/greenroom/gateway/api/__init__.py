"""The RPC handlers of GatewayService, one module for each resource. `servicer.py` puts them together."""
