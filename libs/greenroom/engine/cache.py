"""The keys and values of one request."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

PROMPT = -1


class Cache:
    """The prompt's tokens, held once, and then the tokens of all replies in the order they were made.

    A mask shows each token the prompt and its own reply, so one product reads the prompt for all replies.
    """

    def __init__(self, shape: tuple[int, int, int, int], group: int, window: int | None, like: Tensor) -> None:
        """`shape` is [layers, heads, tokens, head_dim], and `group` query heads share each head."""
        self._keys, self._values = like.new_empty((2, *shape))
        self._positions, self._owners = torch.empty((2, shape[2]), dtype=torch.long, device=like.device)
        self._group, self._window, self._new = group, window, slice(0, 0)
        self._mask: Tensor | None = None  # None while plain causal attention is right

    def extend(self, positions: Tensor, owners: Tensor) -> None:
        """Makes room for the tokens of the next forward pass."""
        self._new = slice(self._new.stop, self._new.stop + len(positions))
        self._positions[self._new], self._owners[self._new] = positions, owners
        if self._new.start or (self._window and len(positions) > self._window):
            self._mask = torch.where(self._visible(), 0.0, -torch.inf).to(self._keys.dtype).repeat(self._group, 1)

    def attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Stores the new tokens' keys and values, and attends to all that each may see."""
        self._keys[layer, :, self._new], self._values[layer, :, self._new] = k, v
        keys, values = self._keys[layer, None, :, : self._new.stop], self._values[layer, None, :, : self._new.stop]
        if self._mask is None:
            return scaled_dot_product_attention(q[None], keys, values, is_causal=True, enable_gqa=True)[0]
        rows = q.reshape(1, len(k), -1, q.shape[-1])  # heads that share keys become one, which reads them once
        return scaled_dot_product_attention(rows, keys, values, self._mask).reshape(q.shape)

    def _visible(self) -> Tensor:
        """[new tokens, all tokens]."""
        positions, owners = self._positions[: self._new.stop], self._owners[: self._new.stop]
        own_position = positions[self._new, None]
        mask: Tensor = (positions <= own_position) & ((owners == PROMPT) | (owners == owners[self._new, None]))
        return mask & (positions > own_position - self._window) if self._window else mask
