"""The hyperparameters that `decoder.Decoder` needs, read from config.json without importing `transformers`."""

from dataclasses import dataclass

from greenroom.engine import rope
from greenroom.formats.families import Json

SLIDING, FULL = "sliding_attention", "full_attention"
GEMMA = {"head_dim": 256, "tie_word_embeddings": True}
GEMMA_2 = GEMMA | {"num_attention_heads": 8, "num_key_value_heads": 4, "query_pre_attn_scalar": 256}
# The defaults of `transformers` for keys that a config omits.
DEFAULTS: dict[str, Json] = {
    "llama": {},
    "mistral": {"num_key_value_heads": 8},
    "qwen2": {"num_key_value_heads": 32},
    "qwen3": {"num_key_value_heads": 32, "head_dim": 128},
    "gemma": GEMMA | {"num_key_value_heads": 16},
    "gemma2": GEMMA_2 | {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0},
    "gemma3_text": GEMMA_2 | {"rope_theta": 1e6},
}
ACTIVATIONS = {"gemma": ["gelu_pytorch_tanh", "gelu"]}  # early Gemma configs name the wrong GELU


@dataclass(frozen=True)
class Architecture:
    prefix: str  # the prefix of all tensor names
    heads: int
    kv_heads: int
    head_dim: int
    epsilon: float
    tied: bool
    windows: list[int]  # each layer's sliding window; 0 for full attention
    ropes: list[Json]
    query_scale: float
    is_gemma: bool  # GELU, scaled embeddings, and norm weights stored minus one
    has_qk_norm: bool
    has_post_norms: bool
    attn_softcap: float
    logit_softcap: float


def parse_architecture(raw: Json) -> Architecture | None:
    """Returns None if `Decoder` does not support the model, which then runs on `transformers`."""
    has_vision = raw["model_type"] == "gemma3"
    kind, text_config = ("gemma3_text", raw.get("text_config") or {}) if has_vision else (raw["model_type"], raw)
    config, is_gemma = {"sliding_window": 4096, **DEFAULTS.get(kind, {}), **text_config}, kind.startswith("gemma")
    if kind not in DEFAULTS or not config.keys() >= {"hidden_size", "num_attention_heads", "num_hidden_layers"}:
        return None
    activation = config.get("hidden_activation" if kind in ("gemma2", "gemma3_text") else "hidden_act")
    layers = config.get("layer_types") if kind not in ("llama", "mistral", "gemma") else None
    layers = layers or [_layer_type(kind, config, index) for index in range(config["num_hidden_layers"])]
    ropes = [rope.parameters(_rope_config(config, layer) if kind == "gemma3_text" else config) for layer in layers]
    if (
        activation not in (None, *ACTIVATIONS.get(kind, ["gelu_pytorch_tanh" if is_gemma else "silu"]))
        or config.get("use_bidirectional_attention")
        or any(settings["rope_type"] not in rope.KINDS for settings in ropes)
        or not set(layers) <= {SLIDING, FULL}
    ):
        return None
    heads = config["num_attention_heads"]
    head_dim = config.get("head_dim") or config["hidden_size"] // heads
    return Architecture(
        prefix="language_model." if has_vision else "",
        heads=heads,
        kv_heads=config.get("num_key_value_heads") or heads,
        head_dim=head_dim,
        epsilon=float(config.get("rms_norm_eps", 1e-6)),
        tied=bool(config.get("tie_word_embeddings")),
        windows=[config["sliding_window"] or 0 if layer == SLIDING else 0 for layer in layers],
        ropes=ropes,
        query_scale=(config["query_pre_attn_scalar"] if kind in ("gemma2", "gemma3_text") else head_dim) ** -0.5,
        is_gemma=is_gemma,
        has_qk_norm=kind in ("qwen3", "gemma3_text"),
        has_post_norms=kind in ("gemma2", "gemma3_text"),
        attn_softcap=float((kind == "gemma2" and config["attn_logit_softcapping"]) or 0),
        logit_softcap=float((kind in ("gemma2", "gemma3_text") and config.get("final_logit_softcapping")) or 0),
    )


def _layer_type(kind: str, config: Json, index: int) -> str:
    """Infers a layer's attention type, for configs without `layer_types`."""
    if kind.startswith("qwen"):
        slides = config.get("use_sliding_window") and index >= config.get("max_window_layers", 28)
    elif kind in ("gemma2", "gemma3_text"):
        slides = (index + 1) % (2 if kind == "gemma2" else config.get("sliding_window_pattern", 6))
    else:
        slides = kind == "mistral"
    return SLIDING if slides else FULL


def _rope_config(config: Json, layer: str) -> Json:
    """Gemma-3 has separate RoPE settings for its sliding-window layers."""
    rope_keys = {"rope_parameters": (config.get("rope_parameters") or {}).get(layer)}
    return ({"rope_theta": config.get("rope_local_base_freq", 1e4)} if layer == SLIDING else config) | rope_keys
