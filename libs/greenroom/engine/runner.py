"""Runners turn a batch of requests into their next logits. Each computes a prompt once for all its replies."""

from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from greenroom.engine import operations
from greenroom.engine.cache import Allotment, Cache
from greenroom.engine.decoder import Decoder
from greenroom.engine.request import Batch, Request
from greenroom.kernels.paging import GROUP, PAGE, Plan, pages_for


class Runner(Protocol):
    def admit(self, request: Request) -> bool:
        """Sets aside all the room that a request can need, if there is any now."""

    def forward(self, batch: Batch) -> dict[Request, Tensor]:
        """Logits for the requests that are due: one row after the prompt, and then one for each active reply."""

    def release(self, request: Request) -> None: ...


class FastRunner:
    def __init__(self, decoder: Decoder, cache_bytes: int) -> None:
        self.decoder, model = decoder, decoder.model
        self._value_size = operations.value_size(model.head_dim, decoder.device)
        token = len(model.windows) * model.kv_heads * (model.head_dim + self._value_size) * decoder.cache_dtype.itemsize
        self._usual_size = cache_bytes // (PAGE * token)
        self._allotments: dict[Request, Allotment] = {}
        self._resize(self._usual_size)

    def admit(self, request: Request) -> bool:
        spare = len(request.sequences) * _reply_pages(request)
        # A request that is larger than the whole cache runs alone, in one of its own size.
        size = max(self._usual_size, pages_for(len(request.prompt)) + spare)
        if size != self._cache.size and not self._allotments:
            self._resize(size)
        if not (allotment := self._cache.allot(request.prompt, spare, request.uses_cache)):
            return False
        if allotment.template is not None:
            for pages in (self._keys, self._values):
                pages[:, allotment.pages[len(allotment.shared)]] = pages[:, allotment.template]
        self._allotments[request] = allotment
        request.cached = request.computed = allotment.known
        return True

    def forward(self, batch: Batch) -> dict[Request, Tensor]:
        decoder, model = self.decoder, self.decoder.model
        tokens, plan, due = self._plan(batch)

        def attend(layer: int, heads: Tensor) -> Tensor:
            pages = self._keys[layer], self._values[layer]
            return operations.attend(heads, *pages, plan, model.windows[layer], model.attention_cap)

        hidden = decoder(torch.tensor(tokens, device=decoder.device), torch.as_tensor(plan.positions), attend)
        if not due:
            return {}
        logits = decoder.logits(hidden[[row for rows in due.values() for row in rows]])
        return dict(zip(due, logits.split([len(rows) for rows in due.values()]), strict=True))

    def release(self, request: Request) -> None:
        keeps = request.uses_cache and not request.has_failed
        self._cache.release(self._allotments.pop(request), request.prompt[: request.computed] if keeps else [])

    def _plan(self, batch: Batch) -> tuple[list[int], Plan, dict[Request, range]]:
        """The batch's tokens, their places, and the rows that each request needs the logits of."""
        tokens: list[int] = []
        plan, due = Plan([], [], [], [], []), {}
        for request, count in batch:
            first, prompt, length = len(tokens), len(plan.pages), len(request.prompt)
            plan.pages.extend(self._allotments[request].pages)
            if request.computed < length:
                chunk = range(request.computed, request.computed + count)
                rows = [(request.prompt[position], position, prompt, position) for position in chunk]
            else:
                made, replies = len(request.active[0].token_ids) - 1, prompt + pages_for(length)
                each = _reply_pages(request)
                rows = [(s.token_ids[-1], length + made, replies + s.index * each, made) for s in request.active]
            for token, position, pages, place in rows:
                tokens.append(token)
                plan.positions.append(position)
                plan.replies.append(pages)
                plan.slots.append(plan.pages[pages + place // PAGE] * PAGE + place % PAGE)
            plan.groups.extend((first + i, min(GROUP, count - i), length, prompt) for i in range(0, count, GROUP))
            if request.is_due(count):
                due[request] = range(len(tokens) - 1 if request.computed < length else first, len(tokens))
        return tokens, Plan(*map(self._array, plan)), due

    def _array(self, values: list[Any]) -> Any:
        array, device = np.array(values, np.int32), self.decoder.device
        return array if device.type == "cpu" else torch.from_numpy(array).to(device)

    def _resize(self, size: int) -> None:
        decoder, model = self.decoder, self.decoder.model

        def pages(*shape: int) -> Tensor:  # written now, so that memory does not grow as they come into use
            shape = (len(model.windows), size, model.kv_heads, *shape)
            return torch.zeros(shape, dtype=decoder.cache_dtype, device=decoder.device)

        self._cache = Cache(0)
        self._keys = self._values = torch.empty(0)  # the old pages go before the new ones come
        self._keys, self._values = pages(model.head_dim, PAGE), pages(PAGE, self._value_size)
        self._cache = Cache(size)


def _reply_pages(request: Request) -> int:
    return pages_for(request.params.max_output_tokens - 1)  # the last token is never read
