"""A merge's recipe from the command line."""

from pathlib import Path
from typing import Any

from greenroom.client.specs import with_changes
from greenroom.core.errors import BadInput, Fault
from greenroom.core.io.parsing import read_document
from greenroom.formats.recipe import PARAMETERS, Recipe

EACH = {"weight": "weight", "weights": "weight", "density": "density", "densities": "density"}


def recipe_of(
    models: list[str], method: str | None, base: str | None, file: Path | None, changes: list[str]
) -> dict[str, Any]:
    """A list of weights or densities has one for each model. Other keys of `--set` are the recipe's, or parameters."""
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
        elif key in EACH and isinstance(values, list):
            _share_out(recipe.get("models"), EACH[key], values)
        else:
            _set(recipe, EACH.get(key, key), values)
            for model in _models(recipe.get("models")):  # or theirs would win
                (model.get("parameters") or {}).pop(EACH.get(key, key), None)
    return recipe


def _share_out(models: Any, key: str, values: list[Any]) -> None:
    if len(values) != len(_models(models)):
        raise BadInput.of(Fault(key, f"{len(values)} values were given for {len(_models(models))} models"))
    for model, value in zip(models, values, strict=True):
        _set(model, key, value)


def _models(listed: Any) -> list[dict[str, Any]]:
    """Whatever else a file has here is refused later, by name."""
    is_sound = isinstance(listed, list) and all(
        isinstance(model, dict) and isinstance(model.get("parameters"), dict | None) for model in listed
    )
    return listed if is_sound else []


def _set(holder: dict[str, Any], key: str, value: Any) -> None:
    if isinstance(known := holder.get("parameters") or {}, dict):
        holder["parameters"] = known | {key: value}
