"""A conversation as plain, immutable data, with each turn's speaker resolved and its text escaped."""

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
class Dialogue:
    bot_name: str
    user_name: str
    memory: str | None = None  # None also omits the memory template
    prompt: str | None = None
    lines: tuple[Line, ...] = ()

    @classmethod
    def of(cls, conversation: Conversation, escape: Callable[[str], str]) -> "Dialogue":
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
        """The messages in the form that OpenAI's API and chat templates take."""
        return [message("system", self.system), *self.turns()] if self.system else self.turns()


def message(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}


def as_messages(chat: pb.Messages, escape: Callable[[str], str]) -> Messages:
    return [
        message(each.role, escape(each.content)) | ({"name": escape(each.name)} if each.name else {})
        for each in chat.messages
    ]


def as_conversation(chat: pb.Messages) -> Conversation:
    """Converts messages for a formatter or a reward model. Each side gets the last name given to it."""
    names = {each.role: each.name for each in chat.messages if each.name}
    bot = "bot" if names.get("user", "").strip().casefold() == "assistant" else "assistant"  # never the user's name
    turns = [each for each in chat.messages if each.role != "system"]
    return Conversation(
        bot_name=names.get("assistant", ""),
        user_name=names.get("user", ""),
        memory="\n\n".join(each.content for each in chat.messages if each.role == "system"),
        chat_history=[pb.Turn(sender="user" if each.role == "user" else bot, message=each.content) for each in turns],
    )
