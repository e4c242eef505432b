"""A merge's recipe, in the shape and with the meaning of mergekit's YAML."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat, NonNegativeInt, ValidationError

from greenroom.core.errors import BadInput, Fault, refuse
from greenroom.core.settings import unknown_key

DELTA = {"weight": 1.0, "lambda": 1.0, "normalize": 0.0}
SPARSE = DELTA | {"density": 1.0, "rescale": 0.0}
# What each method reads, and the defaults.
PARAMETERS = {
    "linear": {"weight": 1.0, "normalize": 1.0},
    "slerp": {"t": 0.5},
    "task_arithmetic": DELTA,
    "ties": SPARSE | {"normalize": 1.0},
    "dare_ties": SPARSE | {"rescale": 1.0},
    "dare_linear": SPARSE | {"rescale": 1.0},
}
KNOWN = [*SPARSE, "t", "int8_mask"]  # the last only saves mergekit memory
DTYPES = {"bfloat16": "BF16", "bf16": "BF16", "float16": "F16", "fp16": "F16", "half": "F16"}
DTYPES |= {"float32": "F32", "fp32": "F32", "float": "F32"}
MAX_MODELS = 64


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _rules(value: Any) -> Any:
    items = _listed(value)
    return items if items and all(isinstance(item, dict) for item in items) else [{"value": value}]


def _folded(value: Any) -> Any:
    return value.strip().lower().removeprefix("torch.").replace("-", "_") if isinstance(value, str) else value


class Strict(BaseModel, extra="forbid"):
    pass


class Rule(Strict):
    filter: str | None = None  # part of a tensor's name
    value: Annotated[
        list[FiniteFloat], BeforeValidator(_listed), Field(min_length=1)
    ]  # from the first layer to the last


Parameters = Annotated[dict[str, Annotated[list[Rule], BeforeValidator(_rules)]], BeforeValidator(lambda v: v or {})]
Dtype = Annotated[Literal[*DTYPES] | None, BeforeValidator(_folded)]  # type: ignore[valid-type]


class Source(Strict):
    model: str = Field(min_length=1)
    layer_range: tuple[NonNegativeInt, NonNegativeInt] | None = None
    parameters: Parameters = {}


class Slice(Strict):
    sources: list[Source] = Field(min_length=1, max_length=MAX_MODELS)
    base_model: str | None = None
    parameters: Parameters = {}


class Recipe(Strict):
    merge_method: Annotated[Literal[*PARAMETERS], BeforeValidator(_folded)]  # type: ignore[valid-type]
    models: list[Source] = Field(default=[], max_length=MAX_MODELS)
    slices: list[Slice] = Field(default=[], max_length=1024)
    base_model: str | None = None
    parameters: Parameters = {}
    dtype: Dtype = None
    out_dtype: Dtype = None
    seed: NonNegativeInt = 0  # of DARE's masks
    # All models must have one vocabulary, so these only choose whose tokenizer files are copied.
    tokenizer_source: str | None = None
    tokenizer: dict[Literal["source"], str] | None = None
    chat_template: Literal["auto"] | None = None
    name: str | None = None

    @property
    def parts(self) -> list[Slice]:
        return self.slices or [Slice(sources=self.models)]

    @property
    def tokenizer_model(self) -> str | None:
        name = self.tokenizer_source or (self.tokenizer or {}).get("source")
        return None if name in ("base", "union") else name

    @property
    def model_names(self) -> list[str]:
        """The base first."""
        inner = (name for part in self.parts for name in (part.base_model, *(s.model for s in part.sources)))
        return [name for name in dict.fromkeys([self.base_model, *inner, self.tokenizer_model]) if name]

    def with_models(self, rename: Callable[[str], str]) -> dict[str, Any]:
        """As a document, with each model under another name."""
        names, copy = {name: rename(name) for name in self.model_names}, self.model_copy(deep=True)
        holders: list[Recipe | Slice] = [copy, *copy.slices]
        for holder in holders:
            holder.base_model = holder.base_model and names[holder.base_model]
        for source in (*copy.models, *(source for part in copy.slices for source in part.sources)):
            source.model = names[source.model]
        copy.tokenizer_source, copy.tokenizer = names.get(self.tokenizer_model or ""), None
        return copy.model_dump(mode="json", exclude_defaults=True)


def parse_recipe(document: Any) -> Recipe:
    try:
        recipe = Recipe.model_validate(document)
    except ValidationError as error:
        raise BadInput.of(*map(_fault, error.errors())) from None
    if bool(recipe.models) == bool(recipe.slices):
        raise BadInput.of(Fault("models", "a recipe needs either models or slices"))
    holders: list[Any] = [recipe, *recipe.parts, *(source for part in recipe.parts for source in part.sources)]
    faults = []
    for name, rules in (item for holder in holders for item in holder.parameters.items()):
        if name not in KNOWN:
            faults.append(Fault(f"parameters.{name}", unknown_key(name, KNOWN)))
        elif name == "density" and not all(0 <= value <= 1 for rule in rules for value in rule.value):
            faults.append(Fault("parameters.density", "must be from 0 to 1"))
    refuse([*dict.fromkeys(faults)])
    return recipe


def value_of(name: str, tensor: str, depth: float, *scopes: dict[str, list[Rule]]) -> float | None:
    """From the first rule that fits the tensor. `depth` is from 0 at a slice's first layer to 1 at its last."""
    for rule in (rule for scope in scopes for rule in scope.get(name, [])):
        if rule.filter in (None, "*") or str(rule.filter) in tensor:
            below, share = divmod(depth * (len(rule.value) - 1), 1)
            low, high = (rule.value[min(int(below) + step, len(rule.value) - 1)] for step in (0, 1))
            return low + share * (high - low)
    return None


def _fault(problem: Any) -> Fault:
    place = ".".join(str(part) for part in problem["loc"]) or "recipe"
    if problem["type"] == "extra_forbidden":
        known = [*Recipe.model_fields] if len(problem["loc"]) == 1 else [*Source.model_fields, *Slice.model_fields]
        return Fault(place, unknown_key(str(problem["loc"][-1]), known))
    found = f", not {problem['input']!r}" if isinstance(problem["input"], str | int | float) else ""
    return Fault(place, problem["msg"] + found)
