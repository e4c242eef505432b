"""Building the request for an evaluation on the user's machine, where its folders and files are."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from greenroom.client.models import Model, resolve, resolve_judge
from greenroom.client.specs import Document, changed_paths, parse_spec
from greenroom.client.variants import MAX_VARIANTS, parse_grid
from greenroom.core.errors import BadInput, Fault, collecting_faults, raise_faults
from greenroom.core.io.proto_json import fill
from greenroom.core.io.validation import violations
from greenroom.evals.suites import parse_scene, read_suite
from greenroom.v1.evaluation_pb2 import CreateEvaluationRequest, Scene
from greenroom.v1.submission_pb2 import Spec


def build_request(
    candidates: Model | Sequence[Model],
    baseline: Model | None,
    *,
    suite: str | os.PathLike[str] | Iterable[Scene | Document] | None,
    limit: int | None,
    judge: str,
    vary: Document | None,
    spec: Spec | Document | None,
    samples: int,
    seed: int,
    is_remote: bool,
) -> CreateEvaluationRequest:
    """Takes the arguments of `evaluate`, and raises all of their faults together. Nothing is uploaded."""
    message, faults = parse_spec(spec)
    request = CreateEvaluationRequest(spec=message)
    if not faults and not isinstance(spec, Spec):
        request.update_mask.paths.extend(changed_paths(spec or {}))
    faults += violations(message) + fill(request, {"limit": limit, "samples": samples, "seed": seed})
    for model in [candidates] if isinstance(candidates, str | os.PathLike) else candidates:
        entry = request.candidates.add(model=os.fspath(model))
        with collecting_faults(faults, "candidates"):
            entry.model = _resolve(model, is_remote)
    if baseline is not None:
        with collecting_faults(faults, "baseline"):
            request.baseline.model = _resolve(baseline, is_remote)
    with collecting_faults(faults, "judge"):
        request.judge = resolve_judge(judge)
    with collecting_faults(faults, "vary"):
        request.variants.extend(parse_grid(vary or {}))
    if request.variants and (count := len(request.candidates) * len(request.variants)) > MAX_VARIANTS:
        faults.append(Fault("candidates", f"with their variants there are {count}; the limit is {MAX_VARIANTS}"))
    faults += violations(request)  # before it has the scenes, which are checked as they are read
    with collecting_faults(faults, "suite"):
        if isinstance(suite, str | os.PathLike):
            path = Path(os.path.expanduser(suite))  # noqa: PTH111  Path.expanduser raises for an unknown user
            request.scenes.extend(read_suite(path, max(request.limit, 0)))
            request.suite = path.name
        elif suite is not None:
            request.scenes.extend(_parse_scenes(suite))
        if suite is not None and not request.scenes:
            raise BadInput("has no scenes")
    raise_faults(faults)
    return request


def _resolve(model: Model, is_remote: bool) -> str:
    """A folder's absolute path. A plain word that is no folder may be an id or an alias, so the mesh looks it up."""
    if isinstance(model, str) and re.fullmatch(r"[\w-]+", model) and not os.path.isdir(model):  # noqa: PTH112
        return model
    name = resolve(model)
    if not is_remote and Path(name).is_absolute() and not os.path.isdir(name):  # noqa: PTH112
        raise BadInput(f"{name} is not a folder")
    return name


def _parse_scenes(given: Iterable[Scene | Document]) -> list[Scene]:
    scenes, faults = [], list[Fault]()
    for index, scene in enumerate(given):
        with collecting_faults(faults, "suite"):
            scenes.append(scene if isinstance(scene, Scene) else parse_scene(scene, f"suite[{index}]."))
    raise_faults(faults)
    return scenes
