"""A PEFT LoRA adapter, as changes to its base model's tensors."""

import math
import re
from typing import NamedTuple

from greenroom.formats.families import Json
from greenroom.formats.tensors import FLOATS, Tensor

UNSUPPORTED = (
    *("use_dora", "use_qalora", "use_bdlora", "lora_bias", "alora_invocation_tokens", "layer_replication"),
    *("target_parameters", "trainable_token_indices", "arrow_config", "kasa_config"),
)
# The other values of init_lora_weights take the adapter's first state out of the base's weights.
PLAIN_STARTS = ("true", "false", "none", "gaussian", "eva", "orthogonal", "mica", "nora")
PISSA, OLORA = "pissa", "olora"  # for these two, that state follows from the base alone
PART = re.compile(r"(?P<module>.+)\.lora_(?P<embedding>embedding_)?A(\.weight)?")
EMBEDDING = re.compile(r"(.+\.)?(embed_tokens|wte|word_embeddings)\.weight")


class Delta(NamedTuple):
    """scale * b @ a, or its transpose, is added to a weight."""

    a: Tensor
    b: Tensor
    scale: float
    transposed: bool
    start: str = ""  # PISSA or OLORA, if PEFT takes the adapter's first state out of the weight before it adds that


class Merge(NamedTuple):
    tensors: list[Tensor]  # the base's, with those that the adapter replaces whole
    deltas: dict[str, Delta]
    unties: bool = False  # whether the head and the embeddings, which were one matrix, now differ


def merge_plan(config: Json, adapter: list[Tensor], base: list[Tensor]) -> Merge:
    """What gives the logits of the adapter as PEFT loads it. Raises ValueError."""
    if config.get("peft_type") != "LORA":
        raise ValueError(f"is of the type {config.get('peft_type')}, and only LORA can be merged")
    if used := [option for option in UNSUPPORTED if config.get(option)]:
        raise ValueError(f"uses {used[0]}, which cannot be merged here; merge it with PEFT")
    if (start := str(config.get("init_lora_weights")).lower()) not in (*PLAIN_STARTS, PISSA, OLORA):
        advice = "merge it with PEFT, or save it with path_initial_model_for_weight_conversion"
        raise ValueError(f"was started by {start}, which changes the base in a way that cannot be repeated; {advice}")
    tensors, deltas = {tensor.name: tensor for tensor in base}, {}
    embedding, head = embedding_and_head(base)
    if is_tied := bool(embedding) and head not in tensors:
        tensors[head] = tensors[embedding]._replace(name=head)
    own = {tensor.name.removeprefix("base_model.model.").replace(".base_layer", ""): tensor for tensor in adapter}
    for name in [name for name in own if PART.fullmatch(name)]:
        match = PART.fullmatch(name)
        assert match
        a, b = own.pop(name), own.pop(re.sub(r"A(\.weight)?$", r"B\1", name), None)
        target, transposed = (
            tensors.get(f"{match['module']}.weight"),
            bool(match["embedding"] or config.get("fan_in_fan_out")),
        )
        if not (b and target and len(a.shape) == len(b.shape) == 2 and {a.dtype, b.dtype, target.dtype} <= set(FLOATS)):
            raise ValueError(f"changes {match['module']}, which its base model does not have as a plain matrix")
        if not 0 < a.shape[0] == b.shape[1] or (b.shape[0], a.shape[1])[:: -1 if transposed else 1] != target.shape:
            raise ValueError(f"does not fit {target.name} of its base model")
        # A weight that the adapter brings along has had its first state taken out already.
        own_start = start if start in (PISSA, OLORA) and not match["embedding"] and target.name not in own else ""
        deltas[target.name] = Delta(a, b, _scale(config, match["module"], rank=a.shape[0]), transposed, own_start)
    for name, tensor in own.items():
        if name not in tensors or tensors[name].shape != tensor.shape:
            raise ValueError(f"replaces {name}, which its base model does not have in that shape; merge it with PEFT")
        tensors[name] = tensor._replace(name=name)
    if not is_tied:
        return Merge(list(tensors.values()), deltas)

    # PEFT loads a saved matrix into the one that both share, unless it is a trained copy. Deltas are each one's own.
    copies = config.get("modules_to_save") or []
    keeps_tied = bool(config.get("ensure_weight_tying"))
    for name, other in ((embedding, head), (head, embedding)):
        is_copy = any(name.removesuffix(".weight").endswith(module) for module in copies)
        if name in own and other not in own and (keeps_tied or not is_copy):
            tensors[other] = tensors[name]._replace(name=other)
        if keeps_tied and name in deltas:
            deltas.setdefault(other, deltas[name])
    if tensors[head]._replace(name=embedding) == tensors[embedding] and deltas.get(head) == deltas.get(embedding):
        del tensors[head]
        deltas.pop(head, None)
    return Merge(list(tensors.values()), deltas, unties=head in tensors)


def embedding_and_head(tensors: list[Tensor]) -> tuple[str, str]:
    """The name of a language model's embeddings, if known, and the one that its head has or would have."""
    found = next(filter(None, (EMBEDDING.fullmatch(tensor.name) for tensor in tensors)), None)
    if not found:
        return "", ""
    return found[0], f"{'language_model.' if found[0].startswith('language_model.') else ''}lm_head.weight"


def _scale(config: Json, module: str, rank: int) -> float:
    patterns = (config.get("alpha_pattern") or {}).items()
    alpha = next(
        (alpha for key, alpha in patterns if re.fullmatch(rf"(.*\.)?({key})", module)), config.get("lora_alpha", 8)
    )
    return float(alpha) / (math.sqrt(rank) if config.get("use_rslora") else rank)
