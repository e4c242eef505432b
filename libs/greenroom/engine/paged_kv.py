"""The memory of keys and values, and attention over it."""

from collections.abc import Callable

import torch

from greenroom.engine.architecture import Architecture
from greenroom.engine.arrays import Native
from greenroom.kernels.cpu import attention as on_cpu
from greenroom.kernels.cpu.vectors import THREADS
from greenroom.kernels.paging import PAGE, AttentionMetadata


class PagedKV:
    def __init__(self, model: Architecture, count: int, dtype: torch.dtype, device: torch.device) -> None:
        self._model, layers, size = model, len(model.windows), model.head_dim
        if device.type == "cpu":
            self._attend: Callable[..., Native] = lambda *arguments: on_cpu.attend(*arguments, THREADS)
            self._both: Native = on_cpu.new_pages(layers, count, model.kv_heads, size, dtype == torch.bfloat16)
        else:
            from greenroom.kernels.cuda.attention import attend

            self._attend = attend
            shapes = [(layers, count, model.kv_heads, *page) for page in ((size, PAGE), (PAGE, size))]
            self._both = [torch.zeros(shape, dtype=dtype, device=device) for shape in shapes]
        self._layers = list(zip(*self._both, strict=True))
        self.bytes = sum(part.nbytes for part in self._both)

    def attend(self, layer: int, heads: Native, meta: AttentionMetadata) -> Native:
        return self._attend(heads, *self._layers[layer], meta, self._model.windows[layer], self._model.attention_cap)

    def copy(self, source: int, target: int) -> None:
        for part in self._both:
            part[:, target] = part[:, source]
