"""Parses and validates a merge recipe, which has the format and meaning of mergekit's YAML."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat, NonNegativeInt, ValidationError

from greenroom.core.errors import BadInput, Fault, raise_faults, unknown_key

TASK_VECTOR = {"weight": 1.0, "lambda": 1.0, "normalize": 0.0}
SPARSE = TASK_VECTOR | {"density": 1.0, "rescale": 0.0}
# Each method's parameters, with their defaults.
PARAMETERS = {
    "linear": {"weight": 1.0, "normalize": 1.0},
    "slerp": {"t": 0.5},
    "task_arithmetic": TASK_VECTOR,
    "ties": SPARSE | {"normalize": 1.0},
    "dare_ties": SPARSE | {"rescale": 1.0},
    "dare_linear": SPARSE | {"rescale": 1.0},
}
KNOWN = [*SPARSE, "t", "int8_mask"]  # int8_mask only saves memory in mergekit, and is ignored
DTYPES = {"bfloat16": "BF16", "bf16": "BF16", "float16": "F16", "fp16": "F16", "half": "F16"}
DTYPES |= {"float32": "F32", "fp32": "F32", "float": "F32"}
MAX_MODELS = 64


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _as_rules(value: Any) -> Any:
    items = _as_list(value)
    return items if items and all(isinstance(item, dict) for item in items) else [{"value": value}]


def _normalized(value: Any) -> Any:
    return value.strip().lower().removeprefix("torch.").replace("-", "_") if isinstance(value, str) else value


class Rule(BaseModel, extra="forbid"):
    filter: str | None = None  # part of a tensor's name
    value: Annotated[list[FiniteFloat], BeforeValidator(_as_list), Field(min_length=1)]  # a gradient over the layers


Parameters = Annotated[dict[str, Annotated[list[Rule], BeforeValidator(_as_rules)]], BeforeValidator(lambda v: v or {})]
Dtype = Annotated[Literal[*DTYPES] | None, BeforeValidator(_normalized)]  # type: ignore[valid-type]


class Source(BaseModel, extra="forbid"):
    model: str = Field(min_length=1)
    layer_range: tuple[NonNegativeInt, NonNegativeInt] | None = None
    parameters: Parameters = {}


class Slice(BaseModel, extra="forbid"):
    sources: list[Source] = Field(min_length=1, max_length=MAX_MODELS)
    base_model: str | None = None
    parameters: Parameters = {}


class Recipe(BaseModel, extra="forbid"):
    merge_method: Annotated[Literal[*PARAMETERS], BeforeValidator(_normalized)]  # type: ignore[valid-type]
    models: list[Source] = Field(default=[], max_length=MAX_MODELS)
    slices: list[Slice] = Field(default=[], max_length=1024)
    base_model: str | None = None
    parameters: Parameters = {}
    dtype: Dtype = None
    out_dtype: Dtype = None
    seed: NonNegativeInt = 0  # for DARE's random masks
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
        """The names of all models, with the base first."""
        inner = (name for part in self.parts for name in (part.base_model, *(s.model for s in part.sources)))
        return [name for name in dict.fromkeys([self.base_model, *inner, self.tokenizer_model]) if name]

    def with_models(self, rename: Callable[[str], str]) -> dict[str, Any]:
        """Returns the recipe as a JSON object, with each model renamed."""
        names, copy = {name: rename(name) for name in self.model_names}, self.model_copy(deep=True)
        scopes: list[Recipe | Slice] = [copy, *copy.slices]
        for scope in scopes:
            scope.base_model = scope.base_model and names[scope.base_model]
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
    scopes: list[Any] = [recipe, *recipe.parts, *(source for part in recipe.parts for source in part.sources)]
    faults = []
    for name, rules in (item for scope in scopes for item in scope.parameters.items()):
        if name not in KNOWN:
            faults.append(Fault(f"parameters.{name}", unknown_key(name, KNOWN)))
        elif name == "density" and not all(0 <= value <= 1 for rule in rules for value in rule.value):
            faults.append(Fault("parameters.density", "must be from 0 to 1"))
    raise_faults([*dict.fromkeys(faults)])
    return recipe


def value_of(name: str, tensor: str, depth: float, *scopes: dict[str, list[Rule]]) -> float | None:
    """A parameter's value from the first rule that matches. `depth` is 0 at a slice's first layer and 1 at its last."""
    for rule in (rule for scope in scopes for rule in scope.get(name, [])):
        if rule.filter in (None, "*") or str(rule.filter) in tensor:
            below, fraction = divmod(depth * (len(rule.value) - 1), 1)
            low, high = (rule.value[min(int(below) + step, len(rule.value) - 1)] for step in (0, 1))
            return low + fraction * (high - low)
    return None


def _fault(problem: Any) -> Fault:
    path = ".".join(str(part) for part in problem["loc"]) or "recipe"
    if problem["type"] == "extra_forbidden":
        known = [*Recipe.model_fields] if len(problem["loc"]) == 1 else [*Source.model_fields, *Slice.model_fields]
        return Fault(path, unknown_key(str(problem["loc"][-1]), known))
    found = f", not {problem['input']!r}" if isinstance(problem["input"], str | int | float) else ""
    return Fault(path, problem["msg"] + found)
