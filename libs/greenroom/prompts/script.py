"""The part of a conversation that goes into a prompt."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from greenroom.v1 import generation_pb2 as pb
from greenroom.v1.generation_pb2 import Conversation

Messages = list[dict[str, str]]


class Line(NamedTuple):
    from_user: bool
    message: str


@dataclass(frozen=True)
class Script:
    bot_name: str
    user_name: str
    memory: str | None = None  # None leaves out its template too
    prompt: str | None = None
    lines: tuple[Line, ...] = ()

    @classmethod
    def of(cls, conversation: Conversation, escape: Callable[[str], str]) -> "Script":
        bot, user = conversation.bot_name or "Bot", conversation.user_name or "You"

        def from_user(sender: str) -> bool:
            is_users_name = sender.casefold() in ("user", user.strip().casefold())
            return sender in ("user", user) or (is_users_name and sender != bot)

        lines = tuple(Line(from_user(turn.sender.strip()), escape(turn.message)) for turn in conversation.chat_history)
        return cls(escape(bot), escape(user), escape(conversation.memory), escape(conversation.prompt), lines)

    @property
    def system(self) -> str:
        return "\n\n".join(part for part in (self.memory, self.prompt) if part)

    def turns(self) -> Messages:
        return [message("user" if from_user else "assistant", text) for from_user, text in self.lines]

    def messages(self) -> Messages:
        """As OpenAI's API and chat templates take them."""
        return [message("system", self.system), *self.turns()] if self.system else self.turns()


def message(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}


def as_messages(chat: pb.Messages, escape: Callable[[str], str]) -> Messages:
    return [
        message(own.role, escape(own.content)) | ({"name": escape(own.name)} if own.name else {})
        for own in chat.messages
    ]


def as_conversation(chat: pb.Messages) -> Conversation:
    """For a formatter's names, and for a reward model. Each side has the last name that it was given."""
    names = {own.role: own.name for own in chat.messages if own.name}
    bot = "assistant" if names.get("user", "").strip().casefold() != "assistant" else "bot"  # anyone but the user
    turns = [own for own in chat.messages if own.role != "system"]
    return Conversation(
        bot_name=names.get("assistant", ""),
        user_name=names.get("user", ""),
        memory="\n\n".join(own.content for own in chat.messages if own.role == "system"),
        chat_history=[pb.Turn(sender="user" if own.role == "user" else bot, message=own.content) for own in turns],
    )
