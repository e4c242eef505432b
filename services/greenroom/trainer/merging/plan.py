"""Which tensors go into each tensor of a merge, with which parameters; and why models cannot be merged."""

import statistics
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from greenroom.core.errors import BadInput, Fault, refuse
from greenroom.core.settings import MIB
from greenroom.formats.adapter import embedding_and_head
from greenroom.formats.checkpoint import BUFFER, Checkpoint, untied
from greenroom.formats.families import Json
from greenroom.formats.layout import LAYER, MAX_NAMED
from greenroom.formats.recipe import DTYPES, PARAMETERS, Recipe, Slice, Source, value_of
from greenroom.formats.tensors import FLOATS, Tensor
from greenroom.prompts.tokenizer import Tokenizer
from greenroom.trainer.model_writer import DTYPE_NAMES, THREADS

RUNTIME_BYTES = 256 * MIB
Backend = Mapping[str, Checkpoint]
Stored = Mapping[str, dict[str, Tensor]]


class Ingredient(NamedTuple):
    model: str
    tensor: Tensor
    parameters: dict[str, float]


class Blend(NamedTuple):
    ingredients: list[Ingredient]  # the base first, where the method has one
    parameters: dict[str, float]


class Plan(NamedTuple):
    method: str
    seed: int
    lead: str  # the model whose config the result has
    tokenizer: str
    config: Json
    tensors: dict[Tensor, Blend]
    chat_template: str | None = None  # where it is not that of `tokenizer`

    @property
    def memory_bytes(self) -> int:
        return RUNTIME_BYTES + THREADS * max(
            t.elements * (10 + 9 * len(b.ingredients)) for t, b in self.tensors.items()
        )

    def identity(self, contents: Mapping[str, str]) -> Iterator[object]:
        """The same for recipes that mean the same, wherever their models lie."""
        yield self.method, self.seed * self.method.startswith("dare"), contents[self.lead], contents[self.tokenizer]
        yield from [self.chat_template] if self.chat_template else []
        for tensor, (ingredients, parameters) in sorted(self.tensors.items()):
            yield tensor, parameters, [(contents[model], own.name, values) for model, own, values in ingredients]


def plan(recipe: Recipe, models: Backend) -> Plan:
    lead = recipe.model_names[0]
    has_head = any(model.has_head for model in models.values())
    stored = {name: _weights(model, has_head) for name, model in models.items()}
    refuse([fault for name in models for fault in _differences(name, lead, models, stored, bool(recipe.slices))])
    parts = [_completed(part, recipe, models) for part in recipe.parts]
    dtype = DTYPES.get(recipe.out_dtype or recipe.dtype or "", models[lead].dtype)
    tensors: dict[Tensor, Blend] = {}

    def add(name: str, part: Slice, depth: float, names: list[str]) -> None:
        def parameters(own: Source | None) -> dict[str, float]:
            scopes = own.parameters if own else {}, part.parameters, recipe.parameters
            values = {key: value_of(key, name, depth, *scopes) for key in PARAMETERS[recipe.merge_method]}
            return {key: PARAMETERS[recipe.merge_method][key] if v is None else v for key, v in values.items()}

        own = [Ingredient(s.model, stored[s.model][n], parameters(s)) for s, n in zip(part.sources, names, strict=True)]
        is_weight = own[0].tensor.dtype in FLOATS and not BUFFER.fullmatch(name)
        blend = Blend(own if is_weight else own[:1], parameters(None))
        if is_weight and recipe.merge_method == "linear" and blend.parameters["normalize"]:
            refuse([] if sum(i.parameters["weight"] for i in own) else [Fault("weight", f"sums to 0 for {name}")])
        tensors[Tensor(name, dtype if is_weight else own[0].tensor.dtype, own[0].tensor.shape)] = blend

    origins: list[int] = []  # of each layer of the result
    for part in parts:
        ranges = [range(*source.layer_range or (0, 0)) for source in part.sources]
        for offset, layers in enumerate(zip(*ranges, strict=True)):
            depth = offset / (len(ranges[0]) - 1) if ranges[0][1:] else 1
            for name in (name for name in stored[part.sources[0].model] if _layer_of(name) == layers[0]):
                add(_in_layer(name, len(origins)), part, depth, [_in_layer(name, layer) for layer in layers])
            origins.append(layers[0])
    for name in (name for name in stored[lead] if _layer_of(name) is None):
        part = parts[0] if "embed" in name or name.endswith(("wte.weight", "wpe.weight")) else parts[-1]
        add(name, part, 0, [name] * len(part.sources))
    config = _config(models[lead], dtype, origins)
    tokenizer, config = recipe.tokenizer_model or lead, untied(config) if has_head else config
    template = _commonest_template(models, tokenizer) if recipe.chat_template else None
    return Plan(recipe.merge_method, recipe.seed, lead, tokenizer, config, tensors, template)


def _commonest_template(models: Backend, tokenizer: str) -> str | None:
    """What mergekit means by `chat_template: auto`. None if the model that gives the tokenizer has it already."""
    sources = {name: model.source for name, model in models.items() if "tokenizer.json" in model.source.files}
    templates = {name: Tokenizer(source).chat_template for name, source in sources.items()}
    commonest = statistics.mode([*filter(None, templates.values())] or [""])
    return commonest if commonest and commonest != templates.get(tokenizer) else None


def _completed(part: Slice, recipe: Recipe, models: Backend) -> Slice:
    """With its base first, and a range of layers for each source."""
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
        count = _depth(models[source.model])
        first, end = source.layer_range or (0, count)
        if source.layer_range and not first < end <= count:
            raise BadInput.of(Fault(source.model, f"it has {count} layers, so no layer_range [{first}, {end}]"))
        sources[at] = source.model_copy(update={"layer_range": (first, end)})
        sizes.append(end - first)
    if len(set(sizes)) > 1:
        found = ", ".join(f"{source.model} gives {size}" for source, size in zip(sources, sizes, strict=True))
        raise BadInput.of(Fault("models", f"they must give equally many layers, but {found}"))
    return part.model_copy(update={"sources": sources})


def _differences(name: str, lead_name: str, models: Backend, stored: Stored, is_sliced: bool) -> list[Fault]:
    model, lead = models[name], models[lead_name]
    if model.config.quantization_config:
        return [Fault(name, "it is quantized; merge the weights that it was made from")]
    own, theirs = (
        {_in_layer(n, 0) if is_sliced else n: t.shape for n, t in stored[m].items()} for m in (name, lead_name)
    )
    problems = [f"it lacks {tensor}, which {lead_name} has" for tensor in theirs if tensor not in own]
    problems += [f"it has {tensor}, which {lead_name} lacks" for tensor in own if tensor not in theirs]
    problems += [
        f"{tensor} has the shape {list(shape)}, and in {lead_name} {list(theirs[tensor])}"
        for tensor, shape in own.items()
        if shape != theirs.get(tensor, shape)
    ]
    more = [f"and {len(problems) - MAX_NAMED} more tensors differ"] if problems[MAX_NAMED:] else []
    return [Fault(name, text) for text in [*problems[:MAX_NAMED], *more, *_other_words(model, lead_name, lead)]]


def _other_words(model: Checkpoint, lead_name: str, lead: Checkpoint) -> list[str]:
    sources = [checkpoint.source for checkpoint in (model, lead) if "tokenizer.json" in checkpoint.source.files]
    if len({source.content_id("tokenizer.json") for source in sources}) < 2:
        return []
    own, theirs = ({i: token for token, i in Tokenizer(source).vocabulary().items()} for source in sources)
    if not (ids := [i for i in sorted(own | theirs) if own.get(i) != theirs.get(i)]):
        return []
    example = f"token {ids[0]} is {own.get(ids[0])!r} here and {theirs.get(ids[0])!r} there"
    return [f"its vocabulary differs from that of {lead_name} in {len(ids)} tokens: {example}"]


def _weights(model: Checkpoint, with_head: bool) -> dict[str, Tensor]:
    """Without the buffers that some checkpoints store. Where a head is wanted, a tied model's is its embeddings."""
    weights = {tensor.name: tensor for tensor in model.tensors if not BUFFER.fullmatch(tensor.name)}
    embedding, head = embedding_and_head(model.tensors)
    if with_head and embedding:
        weights.setdefault(head, weights[embedding])
    return weights


def _config(lead: Checkpoint, dtype: str, origins: list[int]) -> Json:
    config = lead.raw_config | dict.fromkeys(("dtype", *({"torch_dtype"} & {*lead.raw_config})), DTYPE_NAMES[dtype])
    if origins == list(range(_depth(lead))):
        return config
    if "num_hidden_layers" not in config:
        raise BadInput.of(Fault("slices", f"the layers of {lead.config.architecture} cannot be rearranged"))
    kinds = config.get("layer_types")
    config |= {"layer_types": [kinds[layer % len(kinds)] for layer in origins]} if kinds else {}
    return config | {"num_hidden_layers": len(origins)}


def _depth(model: Checkpoint) -> int:
    return 1 + max((layer for t in model.tensors if (layer := _layer_of(t.name)) is not None), default=-1)


def _layer_of(name: str) -> int | None:
    return int(match[1]) if "vision_tower" not in name and (match := LAYER.search(name)) else None


def _in_layer(name: str, layer: int) -> str:
    match = LAYER.search(name) if _layer_of(name) is not None else None
    return f"{name[: match.start(1)]}{layer}{name[match.end(1) :]}" if match else name
