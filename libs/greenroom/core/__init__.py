"""What every part of Greenroom stands on: settings, errors, names, state and telemetry."""

VERSION = "0.3.0"
