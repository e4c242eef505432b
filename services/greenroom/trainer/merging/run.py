"""Runs a claimed merge job: reads its models, merges them, and uploads the result."""

import contextlib
import zlib
from collections.abc import Callable
from pathlib import Path

from google.protobuf import json_format

from greenroom.core.errors import WrongState
from greenroom.core.progress import Report
from greenroom.formats.recipe import parse_recipe
from greenroom.formats.tensor_reader import TensorReader, check_finite
from greenroom.formats.tensors import FLOATS, Tensor
from greenroom.kernels.cpu.floats import Array, all_finite
from greenroom.trainer.inputs import read_model
from greenroom.trainer.job_context import JobContext
from greenroom.trainer.merging.plan import Checkpoints, MergePlan, plan
from greenroom.trainer.merging.tensor_merge import merge_tensor
from greenroom.trainer.model_writer import write_model
from greenroom.v1.trainer_pb2 import News


def merge(context: JobContext) -> None:
    models = {model.name: read_model(context.open(model), as_classifier=True) for model in context.order.inputs}
    planned = plan(parse_recipe(json_format.MessageToDict(context.order.job.recipe)), models)
    folder = context.scratch / "model"
    with context.span("merge tensors"):
        shard_bytes = context.process.settings.shard_bytes
        write_merge(planned, models, folder, shard_bytes, context.report, context.wait_for_device)
    context.send(News(result=News.Made(model=context.draft(folder))))


def write_merge(
    planned: MergePlan, models: Checkpoints, folder: Path, shard_bytes: int, report: Report, pause: Callable[[], None]
) -> None:
    """`pause` is called before each tensor, and blocks while other work needs the device."""

    def read(model: str, tensor: Tensor) -> Array:
        bits = readers[model].rows(tensor)
        check_finite(tensor, bits, model)
        return bits

    def compute(tensor: Tensor) -> Array:
        pause()
        tensor_plan = planned.tensors[tensor]
        stored = [read(model, source) for model, source, _ in tensor_plan.inputs]
        if tensor.dtype not in FLOATS:
            return stored[0]
        seed = [planned.seed, zlib.crc32(tensor.name.encode())]
        result = merge_tensor(planned.method, tensor_plan, stored, tensor.dtype, seed)
        if not all_finite(result, tensor.dtype):
            raise WrongState(f"{tensor.name} overflows {tensor.dtype}; use smaller merge weights or another dtype")
        return result

    with contextlib.ExitStack() as stack:
        readers = {name: stack.enter_context(contextlib.closing(TensorReader(m, report))) for name, m in models.items()}
        write_model(folder, models[planned.tokenizer], planned.config, [*planned.tensors], compute, shard_bytes, report)
    if planned.chat_template:
        (folder / "chat_template.jinja").write_text(planned.chat_template, "utf-8", newline="")
    for model in models.values():
        model.source.check_unchanged()
