"""The base layer: settings, errors, names, the database, telemetry and file formats."""

VERSION = "0.3.0"
