"""Turning `vary`, which gives some settings a list of values each, into the grid of an evaluation's variants."""

import itertools
import math
import os
from pathlib import Path
from typing import Any

from greenroom.client.specs import Document, changed_paths, parse_spec
from greenroom.core.errors import BadInput, Fault, collecting_faults, raise_faults, unknown_key
from greenroom.core.io.parsing import read_document
from greenroom.core.io.proto_json import fill
from greenroom.core.io.validation import violations
from greenroom.v1.evaluation_pb2 import CreateEvaluationRequest
from greenroom.v1.generation_pb2 import GenerationParams
from greenroom.v1.submission_pb2 import Spec

MAX_VARIANTS = 64
FORMATTERS = ("formatter", "reward_formatter")
PARAMETERS, SETTINGS = [*GenerationParams.DESCRIPTOR.fields_by_name], [*Spec.DESCRIPTOR.fields_by_name]

Variant = CreateEvaluationRequest.Variant


def parse_grid(vary: Document) -> list[Variant]:
    """One variant for each combination of the values. Raises BadInput with all faults."""
    axes, faults = dict[str, list[Variant]](), list[Fault]()
    sizes = [len(values) for values in vary.values() if isinstance(values, list | tuple | range)]
    if (count := math.prod(size or 1 for size in sizes)) > MAX_VARIANTS:
        raise BadInput.of(Fault("vary", f"makes {count:,} variants, and the limit is {MAX_VARIANTS}"))
    for key, values in vary.items():
        name = str(key).strip().lower()
        path = f"generation_params.{name}" if name in PARAMETERS else name
        if path.partition(".")[0] not in ("seed", *SETTINGS):
            faults.append(Fault(f"vary.{name}", unknown_key(name, ["seed", *PARAMETERS, *SETTINGS])))
        elif path in axes:
            faults.append(Fault(f"vary.{name}", "is given twice"))
        elif not isinstance(values, list | tuple | range) or not values:
            faults.append(Fault(f"vary.{name}", "must be a list of at least one value, such as [0.7, 1.0]"))
        else:
            axes[path] = []
            for value in values:
                with collecting_faults(faults, f"vary.{name}"):
                    axes[path].append(_variant(path, value))
    raise_faults([*dict.fromkeys(faults)])
    return [_merged(point) for point in itertools.product(*axes.values())] if axes else []


def _variant(path: str, value: Any) -> Variant:
    """The variant that changes one setting. A formatter is replaced as a whole."""
    if path == "seed":
        faults = fill(variant := Variant(), {"seed": value})
    else:
        if path in FORMATTERS and isinstance(value, str | os.PathLike):
            value = _read_formatter(value, path)
        section, dot, name = path.partition(".")
        changes = {section: {name: value}} if dot else {path: value}
        spec, faults = parse_spec(changes)
        faults += violations(spec)
        variant = Variant(spec=spec)
        variant.update_mask.paths.extend([path] if path in FORMATTERS else changed_paths(changes))
    raise_faults([Fault(f"vary.{field}", description) for field, description in faults])
    return variant


def _read_formatter(file: str | os.PathLike[str], key: str) -> Any:
    """The file holds the templates, or a spec that has only them."""
    document = read_document(Path(os.path.expanduser(file)))  # noqa: PTH111  Path.expanduser raises for an unknown user
    if not isinstance(document, dict):
        raise BadInput(f"{file} must hold a formatter's templates, such as user_template")
    return document[key] if document.keys() == {key} else document


def _merged(variants: tuple[Variant, ...]) -> Variant:
    merged = Variant()
    for variant in variants:
        merged.MergeFrom(variant)
    return merged
