"""Keys of OpenAI's, vLLM's, llama.cpp's and other servers' requests that change the answer, and are not supported.

Clients such as SillyTavern send many of them every time, with a neutral value. Only such a value is accepted.
"""

from typing import Any

from greenroom.core.errors import Fault

NEUTRAL_VALUES: dict[str, tuple[Any, ...]] = {
    # Tools, other media, and constrained output
    **dict.fromkeys(("tools", "functions", "documents"), ([],)),
    **dict.fromkeys(("tool_choice", "function_call"), ("none", "auto")),
    **dict.fromkeys(("audio", "web_search_options", "verbosity", "reasoning_effort", "reasoning", "thinking"), ()),
    "modalities": (["text"],),
    "response_format": ({"type": "text"},),
    **dict.fromkeys(
        ("guided_json", "guided_regex", "guided_choice", "guided_grammar", "structured_outputs"), ("", [], {})
    ),
    **dict.fromkeys(("structural_tag", "json_schema", "grammar", "grammar_string", "regex", "ebnf"), ("", {})),
    # Tokens that are favoured, banned or stopped at
    **dict.fromkeys(("logit_bias", "bad_words", "banned_strings", "banned_tokens", "custom_token_bans"), ("", [], {})),
    **dict.fromkeys(("allowed_token_ids", "stop_token_ids", "logits_processors", "lora"), ([],)),
    "ban_eos_token": (False,),
    # Other samplers
    **dict.fromkeys(("typical_p", "typical", "tfs", "tfs_z", "length_penalty", "guidance_scale"), (1,)),
    **dict.fromkeys(("encoder_repetition_penalty", "num_beams"), (1,)),
    **dict.fromkeys(("top_a", "epsilon_cutoff", "eta_cutoff", "smoothing_factor", "penalty_alpha", "skew"), (0,)),
    **dict.fromkeys(("mirostat", "mirostat_mode", "dry_multiplier", "xtc_probability", "dynatemp_range"), (0,)),
    **dict.fromkeys(("no_repeat_ngram_size", "min_length", "nsigma"), (0,)),
    **dict.fromkeys(("top_n_sigma", "repeat_last_n", "repetition_penalty_range"), (0, -1)),
    **dict.fromkeys(("use_beam_search", "dynamic_temperature", "dynatemp"), (False, 0)),
    "do_sample": (True,),
    # The prompt, and what comes back
    **dict.fromkeys(("chat_template", "suffix", "negative_prompt"), ("",)),
    **dict.fromkeys(("truncate_prompt_tokens", "prompt_logprobs", "prompt_embeds"), ()),
    **dict.fromkeys(("logprobs", "echo", "include_stop_str_in_output"), (False,)),
    "top_logprobs": (0,),
    "skip_special_tokens": (True,),
}


def faults_of(body: dict[str, Any]) -> list[Fault]:
    def is_among(value: Any, neutral: tuple[Any, ...]) -> bool:  # logprobs=0 equals False, but is not neutral
        return any(value == each and isinstance(value, bool) == isinstance(each, bool) for each in neutral)

    used = [key for key, neutral in NEUTRAL_VALUES.items() if not is_among(body.get(key), (None, *neutral))]
    return [Fault(key, "is not supported") for key in used]
