"""The spec of a small panel, whose objectives are heuristics and so load no judge model."""

PROMPTS = [f"Tell me about the storm of day {number}." for number in range(14)]


def panel_spec(model, **changes):
    return {
        "model": str(model),
        "prompts": PROMPTS[:8],
        "held_out": PROMPTS[8:],
        "objectives": ["brevity", "repetition"],
        "chains": ["ks", "simpo"],
        "rounds": 2,
        "generation_params": {"max_input_tokens": 64, "max_output_tokens": 8},
        "training": {"batch_size": 4, "learning_rate": 0.01},
    } | changes
