"""Tokenizes training rows exactly as the predictor would, and marks the tokens that the loss is on."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from greenroom.core.errors import BadInput, Fault
from greenroom.core.io.proto_json import field_or_none
from greenroom.core.sequences import common_prefix_length
from greenroom.prompts import formatter as templates
from greenroom.prompts.chat_template import MARK, TURN_SEPARATOR, ChatTemplate
from greenroom.prompts.conversation_cells import ASSISTANT, SYSTEM, USER, Messages
from greenroom.prompts.conversation_shapes import Row
from greenroom.prompts.dialogue import Dialogue, Line
from greenroom.prompts.reward_prompter import RewardPrompter
from greenroom.prompts.tokenizer import Tokenizer
from greenroom.prompts.window import MAX_CHARACTERS_PER_TOKEN, fit
from greenroom.trainer.specs import REWARD
from greenroom.v1.generation_pb2 import Conversation, Turn
from greenroom.v1.job_pb2 import TrainSpec


class Tokens(NamedTuple):
    ids: list[int]
    is_target: list[bool]


class Encoder:
    """Tokenizes a prompt and its reply together. The loss starts at the first token that the prompt alone lacks."""

    def __init__(self, tokenizer: Tokenizer, spec: TrainSpec, thinks: bool = False) -> None:
        """The chat template has thinking on if the replies have reasoning (`thinks`), and otherwise off."""
        self.variables: dict[str, bool] = {}
        self._tokenizer, self._limit, self._formatter = tokenizer, spec.max_length, field_or_none(spec, "formatter")
        self._max_characters = spec.max_length * MAX_CHARACTERS_PER_TOKEN
        self._rewards = RewardPrompter(tokenizer) if spec.method == REWARD else None
        if self._formatter is None and (template := tokenizer.chat_template):
            chat = ChatTemplate(template, tokenizer.named_tokens)
            self.variables = {} if self._rewards else dict.fromkeys(chat.thinking_switches, thinks)
            self._render_prompt: Callable[[Dialogue], str] = lambda d: chat.render(d.messages(), self.variables)
            self._render_all: Callable[[Dialogue], str] = lambda d: chat.render(d.messages(), self.variables, False)
        else:
            self._formatter = self._formatter or templates.DEFAULT_FORMATTER
            self._render_prompt = lambda dialogue: templates.render(self._formatter, dialogue)
        sample = Dialogue("", "", lines=(Line(True, "Hi"), Line(False, MARK)))
        text = self._render_all(sample) if self._formatter is None else templates.continuation(self._formatter, sample)
        self._turn_end = text.partition(MARK)[2]  # the text that ends a bot's turn
        self._eos = tokenizer.control_ids.get(tokenizer.named_tokens.get("eos_token", ""))
        self._eos = min(tokenizer.end_ids, default=None) if self._eos is None else self._eos
        if self._eos is None and not self._rewards:
            problem = "its tokenizer has no end-of-sequence token, so it could not learn to stop"
            raise BadInput.of(Fault("model", problem))

    def encode(self, row: Row) -> tuple[list[Tokens], bool]:
        """Returns a sequence for each reply, and whether any was truncated."""
        if self._rewards:
            return self._for_reward(row, self._rewards)
        if isinstance(row.prompt, str):
            whole = [
                self._verbatim(row.prompt[-self._max_characters :], str(reply)[: self._max_characters])
                for reply in row.replies
            ]
        else:
            whole = [self._chat(self._dialogue(row, reply), reply) for reply in row.replies]
        if max(len(sequence.ids) for sequence in whole) <= self._limit:
            return whole, False
        # The prompt gets what the reply leaves, and at least half of the limit.
        longest = max(len(ids) - _last_reply(is_target) for ids, is_target in whole)
        room = self._limit - min(longest, self._limit // 2)
        if not isinstance(row.prompt, str):
            with contextlib.suppress(BadInput):  # the template alone is too long, so tokens are cut instead
                whole = [self._chat(self._fitted(self._dialogue(row, reply), room), reply) for reply in row.replies]
        return [self._truncate(sequence, room) for sequence in whole], True

    def _verbatim(self, prompt: str, reply: str) -> Tokens:
        ids = self._with_eos(self._tokenizer.encode(prompt + reply), since=-1)
        start = min(max(1, common_prefix_length(self._tokenizer.encode(prompt), ids)), len(ids) - 1)
        return Tokens(ids, [at >= start for at in range(len(ids))])

    def _chat(self, dialogue: Dialogue, completion: Messages | str) -> Tokens:
        """The dialogue ends with the messages of `completion`, whose assistant turns the loss is on."""
        assert not isinstance(completion, str)
        is_learned = [role == ASSISTANT for role, _ in completion if role != SYSTEM]
        encode, lines, (prompt, reply) = self._tokenizer.encode, dialogue.lines, self._rendered(dialogue)
        ids = encode(prompt + reply)
        end = max(1, common_prefix_length(encode(prompt), ids))
        ids = self._with_eos(ids, end)
        is_target = [at >= end for at in range(len(ids))]
        for turn in reversed(range(max(0, len(lines) - len(is_learned)), len(lines) - 1)):
            if len(ids) - end > self._limit:  # earlier turns will be truncated anyway
                break
            if is_learned[turn - len(lines)]:
                marked = (*lines[:turn], Line(False, MARK), *lines[turn + 1 : -1])
                before, found, after = self._render_prompt(replace(dialogue, lines=marked)).partition(MARK)
                start = max(1, common_prefix_length(encode(before), ids)) if found else end
                if (
                    is_learned[turn + 1 - len(lines)]
                    or lines[turn + 1].from_user
                    or not after.startswith(TURN_SEPARATOR)
                ):
                    closers = (at + 1 for at in range(start, end) if ids[at] in self._tokenizer.end_ids)
                    through_turn = prompt.removesuffix(after) + self._turn_end
                    end = next(closers, 0) or common_prefix_length(encode(through_turn), ids[:end])
                else:  # the template has joined it to a turn that is not learned
                    end = common_prefix_length(encode(prompt.removesuffix(after)), ids[:end])
                is_target[start:end], end = [True] * max(0, end - start), start
        return Tokens(ids, is_target)

    def _rendered(self, dialogue: Dialogue) -> tuple[str, str]:
        """The prompt as it is served, and the text that the model must generate for the last line."""
        prompt, message = self._render_prompt(replace(dialogue, lines=dialogue.lines[:-1])), dialogue.lines[-1].message
        if self._formatter is not None:
            return prompt, templates.continuation(self._formatter, dialogue)
        if (whole := self._render_all(dialogue)).startswith(prompt) and message in whole[len(prompt) :]:
            return prompt, whole[len(prompt) :]
        # Some templates render a finished conversation differently: they move the system text, or drop the reasoning.
        begun = next((size for size in range(min(32, len(message)), 2, -1) if prompt.endswith(message[:size])), 0)
        return prompt, message[begun:] + self._turn_end

    def _with_eos(self, ids: list[int], since: int) -> list[int]:
        return ids if self._tokenizer.end_ids & {*ids[since:]} or self._eos is None else [*ids, self._eos]

    def _dialogue(self, row: Row, reply: Messages | str) -> Dialogue:
        return Dialogue.of(self._conversation(row, reply), self._tokenizer.escape)

    def _conversation(self, row: Row, reply: Messages | str) -> Conversation:
        assert not isinstance(row.prompt, str) and not isinstance(reply, str)
        messages = (*row.prompt, *reply)
        memory = "\n\n".join(content for role, content in messages if role == SYSTEM)[: self._max_characters]
        turns = [
            Turn(sender=USER, message=content[-self._max_characters :])
            if role == USER
            else Turn(sender=f"not {row.user_name}", message=content[: self._max_characters])
            for role, content in messages[-self._limit :]
            if role != SYSTEM
        ]
        return Conversation(bot_name=row.bot_name, user_name=row.user_name, memory=memory, chat_history=turns)

    def _fitted(self, dialogue: Dialogue, room: int) -> Dialogue:
        by_message = self._formatter is None or self._formatter.truncate_by_message
        context, last = replace(dialogue, lines=dialogue.lines[:-1]), dialogue.lines[-1]
        encode, boundaries = self._tokenizer.encode, self._tokenizer.boundaries
        kept = fit(context, room, by_message, lambda trial: len(encode(self._render_prompt(trial))), boundaries)
        return replace(kept, lines=(*kept.lines, last))

    def _truncate(self, sequence: Tokens, room: int) -> Tokens:
        """Drops the prompt's start, except its first token, and the reply's end, to which no EOS is added."""
        dropped = max(0, _last_reply(sequence.is_target) - room)
        ids, is_target = sequence
        end = self._limit + dropped
        return Tokens(ids[:1] + ids[1 + dropped : end], is_target[:1] + is_target[1 + dropped : end])

    def _for_reward(self, row: Row, prompter: RewardPrompter) -> tuple[list[Tokens], bool]:
        def read(reply: Messages | str, limit: int) -> list[int]:
            if isinstance(row.prompt, str):
                return prompter.inputs(row.prompt, [str(reply)], None, limit)[0] or [self._eos or 0]
            conversation = self._conversation(row, reply)
            dialogue = replace(
                Dialogue.of(conversation, str), lines=(Line(False, conversation.chat_history.pop().message),)
            )
            text = templates.continuation(self._formatter or templates.DEFAULT_FORMATTER, dialogue).rstrip()
            text = text if self._formatter else dialogue.lines[0].message
            return prompter.inputs(conversation, [text], self._formatter, limit)[0]

        sequences = [read(reply, self._limit + 1) for reply in row.replies]
        if is_cut := max(map(len, sequences)) > self._limit:
            sequences = [read(reply, self._limit) for reply in row.replies]
        return [Tokens(ids, [False] * len(ids)) for ids in sequences], is_cut


def _last_reply(is_target: list[bool]) -> int:
    """Where the last run of targets starts."""
    return len(is_target) - is_target[::-1].index(False)
