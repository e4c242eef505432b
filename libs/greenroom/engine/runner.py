"""Runners turn a batch of requests into their next logits. Each computes a prompt once for all its replies."""

import functools
from typing import Protocol

import torch
from torch import Tensor

from greenroom.core.errors import BadInput
from greenroom.engine.arrays import native
from greenroom.engine.decoder import Decoder
from greenroom.engine.paged_kv import PagedKV
from greenroom.engine.prefix_cache import Allotment, PrefixCache
from greenroom.engine.request import Batch, Request
from greenroom.kernels.paging import GROUP, PAGE, AttentionMetadata, pages_for


class Runner(Protocol):
    def admit(self, request: Request) -> bool:
        """Sets aside all the room that a request can need, if there is any now."""

    def forward(self, batch: Batch) -> dict[Request, Tensor]:
        """Logits for the requests that are due: one row after the prompt, and then one for each active reply."""

    def release(self, request: Request) -> None: ...


class FastRunner:
    def __init__(self, decoder: Decoder, cache_bytes: int, most_bytes: int | None = None) -> None:
        """A request that is larger than the cache runs alone, in one of its own size, of up to `most_bytes`."""
        self.decoder = decoder
        self._pages = PagedKV(decoder.model, 1, decoder.cache_dtype, decoder.device)
        self._page_bytes, self._most_bytes = self._pages.bytes, most_bytes
        self._usual_size = cache_bytes // self._page_bytes
        self._allotments: dict[Request, Allotment] = {}
        self._resize(self._usual_size)

    def admit(self, request: Request) -> bool:
        spare = len(request.sequences) * _reply_pages(request)
        size = max(self._usual_size, pages_for(len(request.prompt)) + spare)
        if self._most_bytes and size > max(self._usual_size, self._most_bytes // self._page_bytes):
            needs = f"its keys and values would take {size * self._page_bytes / 1e9:.1f} GB"
            raise BadInput(f"the request is too large for this device: {needs}; ask for fewer or shorter replies")
        if size != self._cache.size and not self._allotments:
            self._resize(size)
        if not (allotment := self._cache.allot(request.prompt, spare, request.uses_cache)):
            return False
        if allotment.template is not None:
            self._pages.copy(allotment.template, allotment.pages[len(allotment.shared)])
        self._allotments[request] = allotment
        request.cached = request.computed = allotment.known
        return True

    def forward(self, batch: Batch) -> dict[Request, Tensor]:
        decoder, (tokens, meta, due) = self.decoder, self._plan(batch)
        attend = functools.partial(self._pages.attend, meta=meta)
        hidden = decoder(torch.tensor(tokens, device=decoder.device), torch.as_tensor(meta.positions), attend)
        if not due:
            return {}
        logits = decoder.logits(hidden[[row for rows in due.values() for row in rows]])
        return dict(zip(due, logits.split([len(rows) for rows in due.values()]), strict=True))

    def release(self, request: Request) -> None:
        keeps = request.uses_cache and not request.has_failed
        self._cache.release(self._allotments.pop(request), request.prompt[: request.computed] if keeps else [])
        if self._cache.size > self._usual_size and not self._allotments:
            self._resize(self._usual_size)

    def _plan(self, batch: Batch) -> tuple[list[int], AttentionMetadata, dict[Request, range]]:
        """The batch's tokens, their places, and the rows that each request needs the logits of."""
        tokens: list[int] = []
        meta, due = AttentionMetadata([], [], [], [], []), {}
        for request, count in batch:
            first, prompt, length = len(tokens), len(meta.block_tables), len(request.prompt)
            meta.block_tables.extend(self._allotments[request].pages)
            if request.computed < length:
                chunk = range(request.computed, request.computed + count)
                rows = [(request.prompt[position], position, prompt, position) for position in chunk]
            else:
                made, replies = len(request.active[0].token_ids) - 1, prompt + pages_for(length)
                each = _reply_pages(request)
                rows = [(s.token_ids[-1], length + made, replies + s.index * each, made) for s in request.active]
            for token, position, pages, place in rows:
                tokens.append(token)
                meta.positions.append(position)
                meta.reply_tables.append(pages)
                meta.slots.append(meta.block_tables[pages + place // PAGE] * PAGE + place % PAGE)
            meta.groups.extend((first + i, min(GROUP, count - i), length, prompt) for i in range(0, count, GROUP))
            if request.is_due(count):
                due[request] = range(len(tokens) - 1 if request.computed < length else first, len(tokens))
        return (
            tokens,
            AttentionMetadata(
                *(native(torch.tensor(part, dtype=torch.int32, device=self.decoder.device)) for part in meta)
            ),
            due,
        )

    def _resize(self, size: int) -> None:
        for count in (0, size):  # the old pages go before the new ones come
            self._pages = PagedKV(self.decoder.model, count, self.decoder.cache_dtype, self.decoder.device)
            self._cache = PrefixCache(count)


def _reply_pages(request: Request) -> int:
    return pages_for(request.params.max_output_tokens - 1)  # the last token is never read
