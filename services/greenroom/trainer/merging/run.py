"""One claim of a merge, from its models to its result."""

import contextlib
import zlib
from collections.abc import Callable
from pathlib import Path

from google.protobuf import json_format

from greenroom.core.errors import BadInput, Fault, WrongState
from greenroom.core.progress import Report
from greenroom.formats.reading import TensorReader
from greenroom.formats.recipe import parse_recipe
from greenroom.formats.tensors import FLOATS, Tensor
from greenroom.kernels.cpu.floats import Array, all_finite
from greenroom.trainer.inputs import read_model
from greenroom.trainer.job_context import JobContext
from greenroom.trainer.merging.plan import Backend, Plan, plan
from greenroom.trainer.merging.tensor_merge import blend
from greenroom.trainer.model_writer import write_model
from greenroom.v1.trainer_pb2 import News


def merge(shift: JobContext) -> None:
    models = {model.name: read_model(shift.open(model), as_classifier=True) for model in shift.order.inputs}
    planned, folder = (
        plan(parse_recipe(json_format.MessageToDict(shift.order.job.recipe)), models),
        shift.scratch / "model",
    )
    with shift.span("merge tensors"):
        write_merge(planned, models, folder, shift.process.settings.shard_bytes, shift.report, shift.wait_for_device)
    shift.send(News(result=News.Made(model=shift.draft(folder))))


def write_merge(
    planned: Plan, models: Backend, folder: Path, shard_bytes: int, report: Report, give_way: Callable[[], None]
) -> None:
    def read(model: str, tensor: Tensor) -> Array:
        bits = readings[model].rows(tensor)
        if tensor.dtype in FLOATS and not all_finite(bits, tensor.dtype):
            raise BadInput.of(Fault(model, f"the tensor {tensor.name} holds NaN or infinity"))
        return bits

    def make(tensor: Tensor) -> Array:
        give_way()
        recipe = planned.tensors[tensor]
        stored = [read(model, own) for model, own, _ in recipe.ingredients]
        if tensor.dtype not in FLOATS:
            return stored[0]
        result = blend(planned.method, recipe, stored, tensor.dtype, [planned.seed, zlib.crc32(tensor.name.encode())])
        if not all_finite(result, tensor.dtype):
            raise WrongState(
                f"{tensor.name} comes out too large for {tensor.dtype}; use smaller weights or another dtype"
            )
        return result

    with contextlib.ExitStack() as stack:
        readings = {
            name: stack.enter_context(contextlib.closing(TensorReader(m, report))) for name, m in models.items()
        }
        write_model(folder, models[planned.tokenizer], planned.config, [*planned.tensors], make, shard_bytes, report)
    if planned.chat_template:
        (folder / "chat_template.jinja").write_text(planned.chat_template, "utf-8", newline="")
    for model in models.values():
        model.source.check_unchanged()
