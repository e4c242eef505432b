"""The paged KV cache of all layers, and attention over it. `kernels.paging` describes the layout."""

from collections.abc import Callable

import torch

from greenroom.engine.architecture import Architecture
from greenroom.engine.arrays import Native
from greenroom.kernels.cpu import attention as cpu_attention
from greenroom.kernels.cpu.vectors import THREADS
from greenroom.kernels.paging import PAGE, AttentionMetadata


class PagedKVCache:
    def __init__(self, model: Architecture, count: int, dtype: torch.dtype, device: torch.device) -> None:
        self._model, layers, size = model, len(model.windows), model.head_dim
        if device.type == "cpu":
            self._attend: Callable[..., Native] = lambda *arguments: cpu_attention.attend(*arguments, THREADS)
            self._caches: Native = cpu_attention.new_pages(layers, count, model.kv_heads, size, dtype == torch.bfloat16)
        else:
            from greenroom.kernels.cuda.attention import attend

            self._attend = attend
            shapes = [(layers, count, model.kv_heads, *page) for page in ((size, PAGE), (PAGE, size))]
            self._caches = [torch.zeros(shape, dtype=dtype, device=device) for shape in shapes]
        self._layers = list(zip(*self._caches, strict=True))
        self.bytes = sum(cache.nbytes for cache in self._caches)

    def attend(self, layer: int, heads: Native, meta: AttentionMetadata) -> Native:
        return self._attend(heads, *self._layers[layer], meta, self._model.windows[layer], self._model.attn_softcap)

    def copy(self, source: int, target: int) -> None:
        for cache in self._caches:
            cache[:, target] = cache[:, source]
