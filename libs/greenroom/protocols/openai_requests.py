"""OpenAI's requests as ours. What a request leaves out is the submission's; unknown keys are ignored."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, StrictInt, model_validator

from greenroom.core.errors import Fault, refuse
from greenroom.core.validation import violations
from greenroom.v1.generation_pb2 import Conversation, GenerationParams, Turn
from greenroom.v1.predictor_pb2 import PredictRequest

MAX_PROMPTS = 64
# Keys that would change the answer, each with the values that ask for nothing.
UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "tools": ([],),
    "functions": ([],),
    "response_format": ({"type": "text"},),
    "logit_bias": ({},),
    "logprobs": (False,),
    "echo": (False,),
    "suffix": ("",),
}
SAME_NAMES = {"temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty"}
Count = Annotated[int, Field(ge=1, lt=2**31)]
Tokens = Annotated[list[Annotated[StrictInt, Field(ge=0, lt=2**31)]], Field(min_length=1)]


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class Sampling(BaseModel):
    model: str
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Count | None = None
    best_of: Count | None = None
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] | None = None  # vLLM's clients turn it off with -1
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    stop: Annotated[list[str], BeforeValidator(lambda stop: [stop] if isinstance(stop, str) else stop)] | None = None
    seed: int | None = None
    ignore_eos: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_unsupported(cls, body: Any) -> Any:
        if isinstance(body, dict):  # by their reprs, because a logprobs of 0 equals False and asks for something
            asked = [
                key for key, harmless in UNSUPPORTED.items() if repr(body.get(key)) not in map(repr, (None, *harmless))
            ]
            refuse([Fault(key, "is not supported") for key in asked])
        return body

    @model_validator(mode="after")
    def _check_best_of(self) -> Self:
        refuse([Fault("best_of", f"must be at least n, {self.n}")] if (self.n or 1) > self.samples else [])
        return self

    @property
    def samples(self) -> int:
        return self.best_of or self.n or 1

    def apply(self, request: PredictRequest) -> None:
        changes: dict[str, Any] = self.model_dump(include=SAME_NAMES, exclude_none=True) | {"best_of": self.samples}
        changes |= {"top_k": 0} if self.top_k == -1 else {}
        params = request.generation_params
        if self.ignore_eos:  # a load test, which wants every token it asks for
            params.stopping_words.Clear()
        params.MergeFrom(GenerationParams(**changes, max_output_tokens=self.max_completion_tokens or self.max_tokens))
        params.stopping_words.extend([word for word in self.stop or [] if word])
        request.ignore_eos = bool(self.ignore_eos)
        if self.seed is not None:
            request.seed = self.seed % 2**64
        if not self.best_of:
            request.ClearField("reward")
        refuse([Fault(field.replace("stopping_words", "stop"), problem) for field, problem in violations(params)])


def _text(content: Any) -> Any:
    if not isinstance(content, list):
        return "" if content is None else content
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise ValueError("only parts of type text are supported")
    return "\n".join(part["text"] for part in content)


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[str, BeforeValidator(_text)] = ""
    name: Annotated[str, Field(max_length=256)] | None = None


class Chat(Sampling):
    messages: Annotated[list[Message], Field(min_length=1, max_length=100_000)]

    def requests(self, settings: PredictRequest) -> list[PredictRequest]:
        """System messages are the memory. The last `name` of each side is its name in a formatter."""
        self.apply(settings)
        names = {message.role: message.name for message in self.messages if message.name}
        turns = [message for message in self.messages if message.role in ("user", "assistant")]
        bot = "assistant" if names.get("user", "").strip().casefold() != "assistant" else "bot"  # anyone but the user
        conversation = Conversation(
            bot_name=names.get("assistant", ""),
            user_name=names.get("user", ""),
            memory="\n\n".join(message.content for message in self.messages if message.role in ("system", "developer")),
            chat_history=[Turn(sender="user" if turn.role == "user" else bot, message=turn.content) for turn in turns],
        )
        settings.conversation.CopyFrom(conversation)
        return [settings]


def _prompts(prompt: Any) -> Any:
    is_one = isinstance(prompt, str) or (isinstance(prompt, list) and prompt and isinstance(prompt[0], int))
    return [prompt] if is_one else prompt


class Completion(Sampling):
    prompt: Annotated[list[str | Tokens], BeforeValidator(_prompts), Field(min_length=1, max_length=MAX_PROMPTS)]

    def requests(self, settings: PredictRequest) -> list[PredictRequest]:
        """A prompt is taken as it stands, so the submission's formatter and stopping words play no part."""
        refuse([Fault("prompt", "a stream takes one prompt")] if self.stream and len(self.prompt) > 1 else [])
        settings.generation_params.stopping_words.Clear()
        self.apply(settings)
        requests = [PredictRequest(text=p) if isinstance(p, str) else PredictRequest(token_ids=p) for p in self.prompt]
        for request in requests:
            request.MergeFrom(settings)
        return requests
