"""Worker processes, which do all heavy work so that a crash cannot take a service down, and the devices they share.

`budget` leases a device, `launcher` starts a process on it, and `child` is that process's side. `resident` keeps a
worker's model loaded, and `eviction` unloads it. `device_sharing` explains the ways in which work yields a device.
"""
