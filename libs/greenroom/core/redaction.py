"""Redacts keys and tokens from errors and logs, where a library might quote them."""

import re

VARIABLES = ("HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
SHORTEST = 8  # a shorter one would blank out ordinary words
HIDDEN = "[hidden]"
# Callers' Hugging Face tokens, API tokens, and the signatures of S3 URLs.
RECOGNIZABLE = re.compile(r"\b(hf|greenroom)_[A-Za-z0-9]{30,}|(?<=X-Amz-Signature=)\w+|(?<=X-Amz-Credential=)[^&\s]+")

_known: frozenset[str] = frozenset()


def register_secrets(*values: str | None) -> None:
    """Registers secrets to be redacted from now on."""
    global _known
    _known |= {value for value in values if value and len(value) >= SHORTEST}


def redact(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return RECOGNIZABLE.sub(HIDDEN, text)
