"""The keys and values of one request."""

import torch
from torch import Tensor

PROMPT = -1


class Cache:
    """The prompt's tokens, held once, and then the tokens of all replies in the order they were made.

    A mask shows each token the prompt and its own reply, so one product reads the prompt for all replies.
    """

    def __init__(self, layers: int, heads: int, capacity: int, head_dim: int, like: Tensor) -> None:
        self._keys, self._values = like.new_empty((2, layers, heads, capacity, head_dim))
        self._positions = torch.empty(capacity, dtype=torch.long, device=like.device)
        self._owners = torch.empty_like(self._positions)
        self._new = slice(0, 0)

    def extend(self, positions: Tensor, owners: Tensor) -> None:
        """Makes room for the tokens of the next forward pass."""
        self._new = slice(self._new.stop, self._new.stop + len(positions))
        self._positions[self._new], self._owners[self._new] = positions, owners

    def visible(self, window: int | None) -> Tensor:
        """[new tokens, all tokens]: which may attend to which."""
        positions, owners = self._positions[: self._new.stop], self._owners[: self._new.stop]
        own_position = positions[self._new, None]
        mask = (positions <= own_position) & ((owners == PROMPT) | (owners == owners[self._new, None]))
        return mask & (positions > own_position - window) if window else mask

    def update(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Stores the new tokens' [heads, tokens, head_dim] keys and values, and returns those of all tokens."""
        self._keys[layer, :, self._new], self._values[layer, :, self._new] = keys, values
        return self._keys[layer, :, : self._new.stop], self._values[layer, :, : self._new.stop]
