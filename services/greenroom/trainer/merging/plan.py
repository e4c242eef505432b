"""Plans a merge: the inputs and parameters of each output tensor. Refuses models that cannot be merged."""

import statistics
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from greenroom.core.errors import BadInput, Fault, raise_faults
from greenroom.core.units import MIB
from greenroom.formats.adapter import embedding_and_head
from greenroom.formats.checkpoint import BUFFER, Checkpoint, untied
from greenroom.formats.families import Json
from greenroom.formats.layout import LAYER, abridged
from greenroom.formats.recipe import DTYPES, PARAMETERS, Recipe, Slice, Source, value_of
from greenroom.formats.tensors import FLOATS, Tensor
from greenroom.prompts.tokenizer import Tokenizer
from greenroom.trainer.model_writer import DTYPE_NAMES, THREADS

RUNTIME_BYTES = 256 * MIB
Checkpoints = Mapping[str, Checkpoint]
TensorsByModel = Mapping[str, dict[str, Tensor]]


class MergeInput(NamedTuple):
    model: str
    tensor: Tensor
    parameters: dict[str, float]


class TensorPlan(NamedTuple):
    inputs: list[MergeInput]  # the base first, where the method has one
    parameters: dict[str, float]


class MergePlan(NamedTuple):
    method: str
    seed: int
    lead: str  # the model whose config the result inherits
    tokenizer: str
    config: Json
    tensors: dict[Tensor, TensorPlan]
    chat_template: str | None = None  # set only if it differs from that of `tokenizer`

    @property
    def memory_bytes(self) -> int:
        return RUNTIME_BYTES + THREADS * max(t.elements * (10 + 9 * len(p.inputs)) for t, p in self.tensors.items())

    def identity(self, contents: Mapping[str, str]) -> Iterator[object]:
        """Yields the values that identify the result. Equivalent recipes give the same, wherever the models are."""
        yield self.method, self.seed * self.method.startswith("dare"), contents[self.lead], contents[self.tokenizer]
        yield from [self.chat_template] if self.chat_template else []
        for tensor, (inputs, parameters) in sorted(self.tensors.items()):
            yield tensor, parameters, [(contents[model], t.name, values) for model, t, values in inputs]


def plan(recipe: Recipe, models: Checkpoints) -> MergePlan:
    lead = recipe.model_names[0]
    has_head = any(model.has_head for model in models.values())
    stored = {name: _weights(model, has_head) for name, model in models.items()}
    raise_faults([fault for name in models for fault in _mismatches(name, lead, models, stored, bool(recipe.slices))])
    parts = [_resolve_slice(part, recipe, models) for part in recipe.parts]
    dtype = DTYPES.get(recipe.out_dtype or recipe.dtype or "", models[lead].dtype)
    tensors: dict[Tensor, TensorPlan] = {}

    def add(name: str, part: Slice, depth: float, names: list[str]) -> None:
        def parameters(source: Source | None) -> dict[str, float]:
            scopes = source.parameters if source else {}, part.parameters, recipe.parameters
            values = {key: value_of(key, name, depth, *scopes) for key in PARAMETERS[recipe.merge_method]}
            return {key: PARAMETERS[recipe.merge_method][key] if v is None else v for key, v in values.items()}

        pairs = zip(part.sources, names, strict=True)
        inputs = [MergeInput(s.model, stored[s.model][n], parameters(s)) for s, n in pairs]
        is_weight = (first := inputs[0].tensor).dtype in FLOATS and not BUFFER.fullmatch(name)
        planned = TensorPlan(inputs if is_weight else inputs[:1], parameters(None))
        if is_weight and recipe.merge_method == "linear" and planned.parameters["normalize"]:
            raise_faults(
                [] if sum(i.parameters["weight"] for i in inputs) else [Fault("weight", f"sums to 0 for {name}")]
            )
        tensors[Tensor(name, dtype if is_weight else first.dtype, first.shape)] = planned

    source_layers: list[int] = []  # for each layer of the result, the layer that it comes from
    for part in parts:
        ranges = [range(*source.layer_range or (0, 0)) for source in part.sources]
        for offset, layers in enumerate(zip(*ranges, strict=True)):
            depth = offset / (len(ranges[0]) - 1) if ranges[0][1:] else 1
            for name in (name for name in stored[part.sources[0].model] if _layer_of(name) == layers[0]):
                add(_with_layer(name, len(source_layers)), part, depth, [_with_layer(name, layer) for layer in layers])
            source_layers.append(layers[0])
    for name in (name for name in stored[lead] if _layer_of(name) is None):
        part = parts[0] if "embed" in name or name.endswith(("wte.weight", "wpe.weight")) else parts[-1]
        add(name, part, 0, [name] * len(part.sources))
    config = _config(models[lead], dtype, source_layers)
    tokenizer, config = recipe.tokenizer_model or lead, untied(config) if has_head else config
    template = _most_common_template(models, tokenizer) if recipe.chat_template else None
    return MergePlan(recipe.merge_method, recipe.seed, lead, tokenizer, config, tensors, template)


def _most_common_template(models: Checkpoints, tokenizer: str) -> str | None:
    """Implements mergekit's `chat_template: auto`. Returns None if the tokenizer's model already has that template."""
    sources = {name: model.source for name, model in models.items() if "tokenizer.json" in model.source.files}
    templates = {name: Tokenizer(source).chat_template for name, source in sources.items()}
    most_common = statistics.mode([*filter(None, templates.values())] or [""])
    return most_common if most_common and most_common != templates.get(tokenizer) else None


def _resolve_slice(part: Slice, recipe: Recipe, models: Checkpoints) -> Slice:
    """Returns the slice with its base first and an explicit layer range for each source."""
    method, base, sources = recipe.merge_method, part.base_model or recipe.base_model, list(part.sources)
    if not base and method not in ("linear", "slerp"):
        raise BadInput.of(Fault("base_model", f"{method} works on differences from a base; name one (--base)"))
    is_listed = any(source.model == base for source in sources)
    if base and not is_listed and (method != "linear" or "weight" in recipe.parameters):
        sources.append(Source(model=base, layer_range=sources[0].layer_range))
    if method != "linear":
        sources.sort(key=lambda source: source.model != base)
    if method == "slerp" and len(sources) not in ((1, 2) if recipe.slices else (2,)):
        raise BadInput.of(Fault("models", f"slerp takes two models, its base included, not {len(sources)}"))
    sizes = []
    for at, source in enumerate(sources):
        count = _num_layers(models[source.model])
        first, end = source.layer_range or (0, count)
        if source.layer_range and not first < end <= count:
            raise BadInput.of(Fault(source.model, f"it has {count} layers, so no layer_range [{first}, {end}]"))
        sources[at] = source.model_copy(update={"layer_range": (first, end)})
        sizes.append(end - first)
    if len(set(sizes)) > 1:
        found = ", ".join(f"{source.model} gives {size}" for source, size in zip(sources, sizes, strict=True))
        raise BadInput.of(Fault("models", f"they must give the same number of layers, but {found}"))
    return part.model_copy(update={"sources": sources})


def _mismatches(name: str, lead_name: str, models: Checkpoints, stored: TensorsByModel, is_sliced: bool) -> list[Fault]:
    model, lead = models[name], models[lead_name]
    if model.config.quantization_config:
        return [Fault(name, "it is quantized; merge the weights that it was made from")]
    actual, expected = (
        {_with_layer(n, 0) if is_sliced else n: t.shape for n, t in stored[m].items()} for m in (name, lead_name)
    )
    problems = [f"it lacks {tensor}, which {lead_name} has" for tensor in expected if tensor not in actual]
    problems += [f"it has {tensor}, which {lead_name} lacks" for tensor in actual if tensor not in expected]
    problems += [
        f"{tensor} has the shape {list(shape)}, and in {lead_name} {list(expected[tensor])}"
        for tensor, shape in actual.items()
        if shape != expected.get(tensor, shape)
    ]
    return [Fault(name, text) for text in abridged(problems, "differ") + _vocabulary_mismatch(model, lead_name, lead)]


def _vocabulary_mismatch(model: Checkpoint, lead_name: str, lead: Checkpoint) -> list[str]:
    sources = [checkpoint.source for checkpoint in (model, lead) if "tokenizer.json" in checkpoint.source.files]
    if len({source.content_id("tokenizer.json") for source in sources}) < 2:
        return []
    actual, expected = ({i: token for token, i in Tokenizer(source).vocabulary().items()} for source in sources)
    if not (ids := [i for i in sorted(actual | expected) if actual.get(i) != expected.get(i)]):
        return []
    example = f"token {ids[0]} is {actual.get(ids[0])!r} here and {expected.get(ids[0])!r} there"
    return [f"its vocabulary differs from that of {lead_name} in {len(ids)} tokens: {example}"]


def _weights(model: Checkpoint, with_head: bool) -> dict[str, Tensor]:
    """Returns a model's tensors without buffers. With `with_head`, a tied model's embeddings serve as its LM head."""
    weights = {tensor.name: tensor for tensor in model.tensors if not BUFFER.fullmatch(tensor.name)}
    embedding, head = embedding_and_head(model.tensors)
    if with_head and embedding:
        weights.setdefault(head, weights[embedding])
    return weights


def _config(lead: Checkpoint, dtype: str, source_layers: list[int]) -> Json:
    config = lead.raw_config | dict.fromkeys(("dtype", *({"torch_dtype"} & {*lead.raw_config})), DTYPE_NAMES[dtype])
    if source_layers == list(range(_num_layers(lead))):
        return config
    if "num_hidden_layers" not in config:
        raise BadInput.of(Fault("slices", f"the layers of {lead.config.architecture} cannot be rearranged"))
    kinds = config.get("layer_types")
    config |= {"layer_types": [kinds[layer % len(kinds)] for layer in source_layers]} if kinds else {}
    return config | {"num_hidden_layers": len(source_layers)}


def _num_layers(model: Checkpoint) -> int:
    return 1 + max((layer for t in model.tensors if (layer := _layer_of(t.name)) is not None), default=-1)


def _layer_of(name: str) -> int | None:
    return int(match[1]) if "vision_tower" not in name and (match := LAYER.search(name)) else None


def _with_layer(name: str, layer: int) -> str:
    match = LAYER.search(name) if _layer_of(name) is not None else None
    return f"{name[: match.start(1)]}{layer}{name[match.end(1) :]}" if match else name
