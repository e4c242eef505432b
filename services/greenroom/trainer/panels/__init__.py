"""Panels: chains of rounds, each a job that the queue leases like any other. Start reading at `rounds`."""
