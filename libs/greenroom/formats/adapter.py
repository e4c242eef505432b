"""Reads a PEFT LoRA adapter as changes to its base model's tensors."""

import math
import re
from typing import NamedTuple

from greenroom.formats.families import Json
from greenroom.formats.tensors import FLOATS, Tensor

UNSUPPORTED = (
    *("use_dora", "use_qalora", "use_bdlora", "lora_bias", "alora_invocation_tokens", "layer_replication"),
    *("target_parameters", "trainable_token_indices", "arrow_config", "kasa_config"),
)
# Other values of init_lora_weights subtract the adapter's initial value from the base weights.
PLAIN_INITS = ("true", "false", "none", "gaussian", "eva", "orthogonal", "mica", "nora")
PISSA, OLORA = "pissa", "olora"  # for these two, the initial value can be recomputed from the base
LORA_A = re.compile(r"(?P<module>.+)\.lora_(?P<embedding>embedding_)?A(\.weight)?")
EMBEDDING = re.compile(r"(.+\.)?(embed_tokens|wte|word_embeddings)\.weight")


class LoraDelta(NamedTuple):
    """The update scale * b @ a, or its transpose, to one weight. `a` is [rank, in] and `b` is [out, rank]."""

    a: Tensor
    b: Tensor
    scale: float
    transposed: bool
    init: str = ""  # PISSA or OLORA, if PEFT first subtracts the adapter's initial value from the weight


class MergedAdapter(NamedTuple):
    tensors: list[Tensor]  # the base's tensors, with the adapter's full replacements in place
    deltas: dict[str, LoraDelta]
    unties: bool = False  # whether the adapter makes a tied LM head differ from the embeddings


def merge_plan(config: Json, adapter: list[Tensor], base: list[Tensor]) -> MergedAdapter:
    """Plans a merge whose logits equal those of the adapter as PEFT loads it. Raises ValueError."""
    if config.get("peft_type") != "LORA":
        raise ValueError(f"is of the type {config.get('peft_type')}, and only LORA can be merged")
    if used := [option for option in UNSUPPORTED if config.get(option)]:
        raise ValueError(f"uses {used[0]}, which cannot be merged here; merge it with PEFT")
    if (init := str(config.get("init_lora_weights")).lower()) not in (*PLAIN_INITS, PISSA, OLORA):
        advice = "merge it with PEFT, or save it with path_initial_model_for_weight_conversion"
        raise ValueError(f"was initialized with {init}, whose change to the base cannot be reproduced; {advice}")
    tensors, deltas = {tensor.name: tensor for tensor in base}, {}
    embedding, head = embedding_and_head(base)
    if is_tied := bool(embedding) and head not in tensors:
        tensors[head] = tensors[embedding]._replace(name=head)
    saved = {tensor.name.removeprefix("base_model.model.").replace(".base_layer", ""): tensor for tensor in adapter}
    for name, match in [(name, found) for name in saved if (found := LORA_A.fullmatch(name))]:
        a, b = saved.pop(name), saved.pop(re.sub(r"A(\.weight)?$", r"B\1", name), None)
        target = tensors.get(f"{match['module']}.weight")
        transposed = bool(match["embedding"] or config.get("fan_in_fan_out"))
        if not (b and target and len(a.shape) == len(b.shape) == 2 and {a.dtype, b.dtype, target.dtype} <= set(FLOATS)):
            raise ValueError(f"changes {match['module']}, which its base model does not have as a plain matrix")
        if not 0 < a.shape[0] == b.shape[1] or (b.shape[0], a.shape[1])[:: -1 if transposed else 1] != target.shape:
            raise ValueError(f"does not fit {target.name} of its base model")
        # A base weight that is saved with the adapter has had the initial value subtracted already.
        weight_init = init if init in (PISSA, OLORA) and not match["embedding"] and target.name not in saved else ""
        deltas[target.name] = LoraDelta(a, b, _scale(config, match["module"], rank=a.shape[0]), transposed, weight_init)
    for name, tensor in saved.items():
        if name not in tensors or tensors[name].shape != tensor.shape:
            raise ValueError(f"replaces {name}, which its base model does not have in that shape; merge it with PEFT")
        tensors[name] = tensor._replace(name=name)
    if not is_tied:
        return MergedAdapter(list(tensors.values()), deltas)

    # PEFT loads a saved matrix into the tied pair, unless it is in modules_to_save. A delta applies to one of them.
    copies = config.get("modules_to_save") or []
    keeps_tied = bool(config.get("ensure_weight_tying"))
    for name, other in ((embedding, head), (head, embedding)):
        is_copy = any(name.removesuffix(".weight").endswith(module) for module in copies)
        if name in saved and other not in saved and (keeps_tied or not is_copy):
            tensors[other] = tensors[name]._replace(name=other)
        if keeps_tied and name in deltas:
            deltas.setdefault(other, deltas[name])
    if tensors[head]._replace(name=embedding) == tensors[embedding] and deltas.get(head) == deltas.get(embedding):
        del tensors[head]
        deltas.pop(head, None)
    return MergedAdapter(list(tensors.values()), deltas, unties=head in tensors)


def embedding_and_head(tensors: list[Tensor]) -> tuple[str, str]:
    """Returns the names of the input embeddings and of the LM head, stored or not. Both are empty if unknown."""
    found = next(filter(None, (EMBEDDING.fullmatch(tensor.name) for tensor in tensors)), None)
    if not found:
        return "", ""
    return found[0], f"{'language_model.' if found[0].startswith('language_model.') else ''}lm_head.weight"


def _scale(config: Json, module: str, rank: int) -> float:
    patterns = (config.get("alpha_pattern") or {}).items()
    matches = (alpha for key, alpha in patterns if re.fullmatch(rf"(.*\.)?({key})", module))
    alpha = next(matches, config.get("lora_alpha", 8))
    return float(alpha) / (math.sqrt(rank) if config.get("use_rslora") else rank)
