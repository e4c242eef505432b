"""Runs a checkpoint over conversations with one matrix in memory at a time, for calibration and measuring."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import torch

from greenroom.core.errors import BadInput
from greenroom.core.progress import Report
from greenroom.engine.arrays import Native, native
from greenroom.engine.linear import Linear, on_tensors
from greenroom.engine.loading import CausalLM, build_causal_lm
from greenroom.engine.weights import TORCH_DTYPES, FusedModules, Weights
from greenroom.formats.checkpoint import Checkpoint
from greenroom.formats.layout import LAYER
from greenroom.formats.tensor_reader import TensorReader, check_finite
from greenroom.prompts.formatter import DEFAULT_FORMATTER
from greenroom.prompts.prompter import Prompter
from greenroom.v1.generation_pb2 import Conversation

MAX_TOKENS = 16384


class TokenBatch(NamedTuple):
    tokens: torch.Tensor  # [tokens]: the conversations, concatenated
    lengths: list[int]


def tokenize(checkpoint: Checkpoint, conversations: Sequence[Conversation], window: int, device: str) -> TokenBatch:
    """Uses the model's chat template and never a submission's formatter, so that submissions can share the result."""
    prompter, window = Prompter(checkpoint.source), min(window, checkpoint.config.context or window)
    tokens: list[int] = []
    lengths = []
    for conversation in conversations:
        ids = None
        with contextlib.suppress(BadInput):  # preflight reports a broken template
            ids = prompter.prompt(conversation, None, window).token_ids if prompter.has_chat_template else None
        ids = ids or prompter.prompt(conversation, DEFAULT_FORMATTER, window).token_ids
        if len(tokens) + len(ids) > MAX_TOKENS:
            break
        tokens += ids
        lengths.append(len(ids))
    if max(tokens) >= (checkpoint.config.vocab_size or max(tokens) + 1):
        raise BadInput(f"the tokenizer gives token {max(tokens)}, which the model's embeddings do not have")
    return TokenBatch(torch.tensor(tokens, device=device), lengths)


class StreamedWeights(Weights):
    """Loads each layer's matrix when it is used and then drops it, so that memory does not grow with depth."""

    def __init__(self, reader: TensorReader, device: str, report: Report, activity: str) -> None:
        self._reader, self._report, self._activity = reader, report, activity
        self.tensors = {tensor.name: tensor for tensor in reader.checkpoint.tensors}
        super().__init__(self.tensors, self._tensor, torch.device(device))

    def run(self, batch: TokenBatch) -> tuple[torch.Tensor, CausalLM]:
        """Returns the last hidden states [tokens, hidden], and the model that turns them into logits."""
        model = build_causal_lm(self._reader.checkpoint.raw_config, self)
        return model.hidden_states(*batch), model

    def matmul(self, modules: FusedModules) -> Linear:
        if not (layer := LAYER.search(modules[0])):
            return super().matmul(modules)

        def streamed(x: Native) -> Native:
            self._report(self._activity, int(layer[1]), self._reader.checkpoint.config.layers or 0)
            return native(self.multiply(modules, torch.as_tensor(x)))

        return streamed

    def multiply(self, modules: FusedModules, x: torch.Tensor) -> torch.Tensor:
        return on_tensors(super().matmul(modules))(x)

    def _tensor(self, name: str) -> torch.Tensor:
        tensor = self.tensors[name]
        bits = self._reader.rows(tensor)
        check_finite(tensor, bits)
        return torch.from_numpy(bits).view(TORCH_DTYPES.get(tensor.dtype, torch.uint8)).reshape(tensor.shape)
