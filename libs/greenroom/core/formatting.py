"""Figures in the words that people read."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from greenroom.v1.arena_pb2 import Comparison, SafetyReport
    from greenroom.v1.generation_pb2 import Dropped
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


def safety_of(report: "SafetyReport") -> str:
    interval = f"{report.score:.1%} (between {report.lower:.1%} and {report.upper:.1%})"
    return f"{interval} of {report.replies} replies to {report.probes} probes are family friendly, to {report.judge}"


def dropped_of(dropped: "Dropped") -> str:
    counts = {
        "turn" if dropped.turns == 1 else "turns": dropped.turns,
        "characters of history in all" if dropped.turns else "characters of history": dropped.history_characters,
        "characters of the memory": dropped.memory_characters,
        "characters of the prompt": dropped.prompt_characters,
    }
    return "left out of the prompt: " + ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)


def evidence_of(met: "Comparison") -> str:
    voted = f", as voted by {met.judge}" if met.judge else ""
    if not met.num_battles:
        return f"{met.first} and {met.second} have had no battle{voted}"
    return (
        f"{met.first} won {met.win_ratio:.1%} (between {met.lower:.1%} and {met.upper:.1%}) against {met.second}, "
        f"averaged over {met.num_conversations:,} conversations with {met.num_battles:,} battles{voted}"
    )
