"""One pass of a checkpoint over conversations, with one matrix in memory at a time."""

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from greenroom.core.errors import BadInput
from greenroom.engine.arrays import Native, native
from greenroom.engine.linear import Linear, on_tensors
from greenroom.engine.loading import CausalLM, build_causal_lm
from greenroom.engine.weights import TORCH_DTYPES, FusedModules, Weights
from greenroom.formats.checkpoint import Checkpoint
from greenroom.formats.layout import LAYER
from greenroom.formats.reading import TensorReader, check_finite
from greenroom.prompts.formatter import DEFAULT_FORMATTER
from greenroom.prompts.prompter import Prompter
from greenroom.v1.generation_pb2 import Conversation

MAX_TOKENS = 16384


class Text(NamedTuple):
    tokens: torch.Tensor  # the conversations, end to end
    lengths: list[int]


def tokenize(checkpoint: Checkpoint, conversations: Sequence[Conversation], window: int, device: str) -> Text:
    """In the model's own chat format. A submission's formatter plays no part, so that all can share the result."""
    prompter, window = Prompter(checkpoint.source), min(window, checkpoint.config.context or window)
    tokens: list[int] = []
    lengths = []
    for conversation in conversations:
        ids = None
        with contextlib.suppress(BadInput):  # a template that fails is preflight's business
            ids = prompter.prompt(conversation, None, window).token_ids if prompter.has_chat_template else None
        ids = ids or prompter.prompt(conversation, DEFAULT_FORMATTER, window).token_ids
        if len(tokens) + len(ids) > MAX_TOKENS:
            break
        tokens += ids
        lengths.append(len(ids))
    if max(tokens) >= (checkpoint.config.vocab_size or max(tokens) + 1):
        raise BadInput(f"the tokenizer gives token {max(tokens)}, which the model's embeddings do not have")
    return Text(torch.tensor(tokens, device=device), lengths)


class Pass(Weights):
    """Loads a layer's matrix when it is used, and drops it. One pass over many tokens then fits any model."""

    def __init__(self, reading: TensorReader, device: str, on_layer: Callable[[int, int], None]) -> None:
        self._reading, self._on_layer = reading, on_layer
        self.tensors = {tensor.name: tensor for tensor in reading.checkpoint.tensors}
        super().__init__(self.tensors, self._tensor, torch.device(device))

    def run(self, text: Text) -> tuple[torch.Tensor, CausalLM]:
        """The last hidden states, and what turns them into logits."""
        reader = build_causal_lm(self._reading.checkpoint.raw_config, self)
        return reader.hidden_states(*text), reader

    def matmul(self, modules: FusedModules) -> Linear:
        if not (layer := LAYER.search(modules[0])):
            return super().matmul(modules)

        def streamed(x: Native) -> Native:
            self._on_layer(int(layer[1]), self._reading.checkpoint.config.layers or 0)
            return native(self.multiply(modules, torch.as_tensor(x)))

        return streamed

    def multiply(self, modules: FusedModules, x: torch.Tensor) -> torch.Tensor:
        return on_tensors(super().matmul(modules))(x)

    def _tensor(self, name: str) -> torch.Tensor:
        tensor = self.tensors[name]
        bits = self._reading.rows(tensor)
        check_finite(tensor, bits)
        return torch.from_numpy(bits).view(TORCH_DTYPES.get(tensor.dtype, torch.uint8)).reshape(tensor.shape)
