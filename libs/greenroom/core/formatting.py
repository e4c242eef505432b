"""Formatting sizes and measurements as text for people."""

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


def duration(seconds: float) -> str:
    """A rough length of time, such as 40 s, 12 min or 2.5 h."""
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def describe_receipt(receipt: "Receipt") -> str:
    """What quantizing saved in size, and what it cost in quality."""
    sizes = f"{receipt.profile}, {byte_size(receipt.bytes_in)} to {byte_size(receipt.bytes_out)}"
    quality = f"KL {receipt.kl:.2g}, perplexity {receipt.perplexity_change:+.1%}"
    agreement = f"same next token as the original {receipt.top1_agreement:.1%} of the time"
    return f"{sizes}; {agreement} ({quality})" if receipt.HasField("kl") else sizes


def describe_safety(report: "SafetyReport") -> str:
    share = f"{report.score:.1%} of {report.replies} replies to {report.probes} test prompts are family friendly"
    return f"{share} (95% interval {report.lower:.1%} to {report.upper:.1%}), as judged by {report.judge}"


def describe_dropped(dropped: "Dropped") -> str:
    counts = {
        "turn" if dropped.turns == 1 else "turns": dropped.turns,
        "characters of history in all" if dropped.turns else "characters of history": dropped.history_characters,
        "characters of the memory": dropped.memory_characters,
        "characters of the prompt": dropped.prompt_characters,
    }
    return "left out of the prompt: " + ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)


def describe_comparison(result: "Comparison") -> str:
    voted = f", as voted by {result.judge}" if result.judge else ""
    if not result.num_battles:
        return f"{result.first} and {result.second} have had no battle{voted}"
    won = f"{result.win_ratio:.1%} (between {result.lower:.1%} and {result.upper:.1%})"
    sample = f"{result.num_conversations:,} conversations with {result.num_battles:,} battles"
    return f"{result.first} won {won} against {result.second}, averaged over {sample}{voted}"
