"""Building a merge's recipe from the command line's arguments."""

from pathlib import Path
from typing import Any

from greenroom.client.specs import with_changes
from greenroom.core.errors import BadInput, Fault
from greenroom.core.io.parsing import read_document
from greenroom.formats.recipe import PARAMETERS, Recipe

PER_MODEL_KEYS = {"weight": "weight", "weights": "weight", "density": "density", "densities": "density"}


def recipe_of(
    models: list[str], method: str | None, base: str | None, file: Path | None, changes: list[str]
) -> dict[str, Any]:
    """In `changes`, a list of weights or densities has one value per model. Other keys are fields or parameters."""
    if len(models) == 1 and not file and Path(models[0]).suffix.lower() in (".yaml", ".yml", ".json"):
        file, models = Path(models[0]), []
    if bool(file) == bool(models):
        raise BadInput("name the models to merge, or a recipe, but not both")
    recipe = with_changes(read_document(file) if file else {"models": [{"model": name} for name in models]}, [])
    recipe |= {key: value for key, value in (("merge_method", method), ("base_model", base)) if value}
    if "merge_method" not in recipe:
        raise BadInput.of(Fault("method", f"name one with --method: {', '.join(PARAMETERS)}"))
    changed = with_changes({}, (change.removeprefix("parameters.") for change in changes))
    for key, value in changed.items():
        values = value.split(",") if isinstance(value, str) and "," in value else value
        if key in Recipe.model_fields:
            recipe[key] = value
        elif key in PER_MODEL_KEYS and isinstance(values, list):
            _set_per_model(recipe.get("models"), PER_MODEL_KEYS[key], values)
        else:
            _set_parameter(recipe, PER_MODEL_KEYS.get(key, key), values)
            for model in _models(recipe.get("models")):  # a model's value would override the recipe's
                (model.get("parameters") or {}).pop(PER_MODEL_KEYS.get(key, key), None)
    return recipe


def _set_per_model(models: Any, key: str, values: list[Any]) -> None:
    if len(values) != len(_models(models)):
        raise BadInput.of(Fault(key, f"{len(values)} values were given for {len(_models(models))} models"))
    for model, value in zip(models, values, strict=True):
        _set_parameter(model, key, value)


def _models(listed: Any) -> list[dict[str, Any]]:
    """The recipe's models, or none if they are malformed. Parsing the recipe reports that later."""
    is_valid = isinstance(listed, list) and all(
        isinstance(model, dict) and isinstance(model.get("parameters"), dict | None) for model in listed
    )
    return listed if is_valid else []


def _set_parameter(section: dict[str, Any], key: str, value: Any) -> None:
    if isinstance(known := section.get("parameters") or {}, dict):
        section["parameters"] = known | {key: value}
