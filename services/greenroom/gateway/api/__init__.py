"""GatewayService's RPC handlers, one module for each resource."""
