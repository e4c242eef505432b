"""Figures in the words that people read."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from greenroom.v1.resources_pb2 import Receipt


def model_size(parameters: int) -> str:
    """A parameter count in its largest unit, such as 135M or 24B."""
    for below, unit, suffix in ((1e6, 1e9, "B"), (1e3, 1e6, "M"), (1, 1e3, "K")):
        if round(parameters / below) >= 1000:
            return f"{round(parameters / unit)}{suffix}"
    return str(parameters)


def byte_size(count: float) -> str:
    for unit, suffix in ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if count >= unit:
            return f"{count / unit:.1f} {suffix}"
    return f"{count:.0f} bytes"


def summary_of(receipt: "Receipt") -> str:
    sizes = f"{receipt.profile}, {byte_size(receipt.bytes_in)} to {byte_size(receipt.bytes_out)}"
    quality = f"KL {receipt.kl:.2g}, top-1 {receipt.top1_agreement:.1%}, perplexity {receipt.perplexity_change:+.1%}"
    return f"{sizes}, {quality}" if receipt.HasField("kl") else sizes
