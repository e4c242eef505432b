"""How heavy work starts: a lease on a device, then a process that cannot take a service down with it."""
