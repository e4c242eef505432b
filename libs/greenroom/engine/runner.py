"""Model runners compute the next logits of a batch. A prompt is prefilled once for all its sequences."""

import functools
from typing import Protocol

import torch
from torch import Tensor

from greenroom.core.errors import BadInput
from greenroom.engine.arrays import native
from greenroom.engine.decoder import Decoder
from greenroom.engine.paged_kv import PagedKVCache
from greenroom.engine.prefix_cache import Allocation, PrefixCache
from greenroom.engine.request import Batch, Request
from greenroom.kernels.paging import GROUP, PAGE, AttentionMetadata, pages_for


class Runner(Protocol):
    def admit(self, request: Request) -> bool:
        """Reserves all the KV cache that a request can need, so it is never preempted. False means it must wait."""

    def forward(self, batch: Batch) -> dict[Request, Tensor]:
        """Returns each request's logits: [1, vocab] when its prefill ends, [active sequences, vocab] in decode."""

    def release(self, request: Request) -> None: ...


class PagedRunner:
    def __init__(self, decoder: Decoder, cache_bytes: int, max_bytes: int | None = None) -> None:
        """A request that exceeds `cache_bytes` runs alone, in a temporary cache of up to `max_bytes`."""
        self.decoder = decoder
        self._kv_cache = PagedKVCache(decoder.model, 1, decoder.cache_dtype, decoder.device)
        self._page_bytes, self._max_bytes = self._kv_cache.bytes, max_bytes
        self._default_size = cache_bytes // self._page_bytes
        self._allocations: dict[Request, Allocation] = {}
        self._resize(self._default_size)

    def admit(self, request: Request) -> bool:
        reply_pages = len(request.sequences) * _reply_pages(request)
        size = max(self._default_size, pages_for(len(request.prompt)) + reply_pages)
        if self._max_bytes and size > max(self._default_size, self._max_bytes // self._page_bytes):
            needs = f"its KV cache would take {size * self._page_bytes / 1e9:.1f} GB"
            raise BadInput(f"the request is too large for this device: {needs}; ask for fewer or shorter replies")
        if size != self._prefix_cache.size and not self._allocations:
            self._resize(size)
        if not (allocation := self._prefix_cache.allocate(request.prompt, reply_pages, request.uses_cache)):
            return False
        if allocation.copy_from is not None:
            self._kv_cache.copy(allocation.copy_from, allocation.pages[len(allocation.shared)])
        self._allocations[request] = allocation
        request.cached = request.computed = allocation.cached
        return True

    def forward(self, batch: Batch) -> dict[Request, Tensor]:
        decoder, (tokens, meta, logit_rows) = self.decoder, self._prepare_inputs(batch)
        attend = functools.partial(self._kv_cache.attend, meta=meta)
        hidden = decoder(torch.tensor(tokens, device=decoder.device), torch.as_tensor(meta.positions), attend)
        if not logit_rows:
            return {}
        logits = decoder.logits(hidden[[row for rows in logit_rows.values() for row in rows]])
        return dict(zip(logit_rows, logits.split([len(rows) for rows in logit_rows.values()]), strict=True))

    def release(self, request: Request) -> None:
        cacheable = request.prompt[: request.computed] if request.uses_cache and not request.has_failed else []
        self._prefix_cache.release(self._allocations.pop(request), cacheable)
        if self._prefix_cache.size > self._default_size and not self._allocations:
            self._resize(self._default_size)

    def _prepare_inputs(self, batch: Batch) -> tuple[list[int], AttentionMetadata, dict[Request, range]]:
        """Returns the batch's token ids, its attention metadata, and the rows whose logits each request needs."""
        tokens: list[int] = []
        meta, logit_rows = AttentionMetadata([], [], [], [], []), {}
        for request, count in batch:
            first, prompt, length = len(tokens), len(meta.block_tables), len(request.prompt)
            meta.block_tables.extend(self._allocations[request].pages)
            if request.computed < length:  # prefill
                chunk = range(request.computed, request.computed + count)
                rows = [(request.prompt[position], position, prompt, position) for position in chunk]
            else:  # decode
                step, replies = len(request.active[0].token_ids) - 1, prompt + pages_for(length)
                stride = _reply_pages(request)
                rows = [(s.token_ids[-1], length + step, replies + s.index * stride, step) for s in request.active]
            for token, position, pages, offset in rows:
                tokens.append(token)
                meta.positions.append(position)
                meta.reply_tables.append(pages)
                meta.slots.append(meta.block_tables[pages + offset // PAGE] * PAGE + offset % PAGE)
            meta.groups.extend((first + i, min(GROUP, count - i), length, prompt) for i in range(0, count, GROUP))
            if request.needs_logits(count):
                logit_rows[request] = range(len(tokens) - 1 if request.computed < length else first, len(tokens))
        arrays = (native(torch.tensor(part, dtype=torch.int32, device=self.decoder.device)) for part in meta)
        return tokens, AttentionMetadata(*arrays), logit_rows

    def _resize(self, size: int) -> None:
        for count in (0, size):  # frees the old cache before allocating the new one
            self._kv_cache = PagedKVCache(self.decoder.model, count, self.decoder.cache_dtype, self.decoder.device)
            self._prefix_cache = PrefixCache(count)


def _reply_pages(request: Request) -> int:
    return pages_for(request.params.max_output_tokens - 1)  # the last token is never fed back
