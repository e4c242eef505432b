"""Converts OpenAI's requests to PredictRequests. Omitted settings are the submission's; unknown keys are ignored."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AliasChoices, BaseModel, BeforeValidator, Field, StrictInt, model_validator

from greenroom.core.errors import Fault, raise_faults
from greenroom.core.io.proto_json import fill
from greenroom.core.io.validation import violations
from greenroom.protocols import unsupported_keys
from greenroom.v1.generation_pb2 import GenerationParams, Messages
from greenroom.v1.predictor_pb2 import PredictRequest

MAX_PROMPTS = 64
SAME_NAMES = {
    *("temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty"),
    *("min_tokens", "max_reasoning_tokens"),
}

Seed = Annotated[int | None, AfterValidator(lambda seed: None if seed in (None, -1) else seed % 2**64)]  # -1 is "any"
Count = Annotated[int, Field(ge=1, lt=2**31)]
Budget = Annotated[int, Field(ge=0, lt=2**31)]
Words = Annotated[list[str], BeforeValidator(lambda stop: [stop] if isinstance(stop, str) else stop)]
Tokens = Annotated[list[Annotated[StrictInt, Field(ge=0, lt=2**31)]], Field(min_length=1)]


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class Sampling(BaseModel):
    model: str
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Count | None = None
    best_of: Count | None = None
    max_tokens: Count | None = Field(None, validation_alias=AliasChoices("max_tokens", "max_new_tokens", "n_predict"))
    max_completion_tokens: Count | None = None
    min_tokens: Budget | None = Field(None, validation_alias=AliasChoices("min_tokens", "min_new_tokens"))
    max_reasoning_tokens: Budget | None = Field(None, validation_alias="thinking_token_budget")
    temperature: float | None = None
    top_p: float | None = None
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] | None = None  # vLLM's clients turn it off with -1
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = Field(
        None, validation_alias=AliasChoices("repetition_penalty", "repeat_penalty", "rep_pen")
    )
    stop: Words | None = Field(None, validation_alias=AliasChoices("stop", "stopping_strings", "stop_sequences"))
    seed: Seed = Field(None, validation_alias=AliasChoices("seed", "sampler_seed"))
    ignore_eos: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_unsupported(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        raise_faults(unsupported_keys.faults_of(body))
        return {key: value for key, value in body.items() if value is not None}  # or a null would hide a key's alias

    @model_validator(mode="after")
    def _check_best_of(self) -> Self:
        raise_faults([Fault("best_of", f"must be at least n, {self.n}")] if (self.n or 1) > self.samples else [])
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
        request.MergeFrom(PredictRequest(seed=self.seed, ignore_eos=bool(self.ignore_eos), unranked=not self.best_of))
        if not (self.max_completion_tokens or self.max_tokens):
            request.fit_reply, params.max_output_tokens = True, max(params.max_output_tokens, params.min_tokens)
        elif self.min_tokens is None and params.min_tokens:  # the request's limit overrides the submission
            params.min_tokens = min(params.min_tokens, params.max_output_tokens)
        if not self.best_of:
            request.ClearField("reward")
        raise_faults([Fault(field.replace("stopping_words", "stop"), problem) for field, problem in violations(params)])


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
    refusal: str | None = None
    prefix: bool | None = None  # Mistral's and DeepSeek's name for continue_final_message
    # These are refused, because the model would not see them.
    tool_calls: Annotated[list[Any], Field(max_length=0)] | None = None
    function_call: None = None
    audio: None = None


class Chat(Sampling):
    messages: Annotated[list[Message], Field(min_length=1, max_length=100_000)]
    chat_template_kwargs: dict[str, Any] | None = None
    enable_thinking: bool | None = None
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None

    def requests(self, settings: PredictRequest) -> list[PredictRequest]:
        """The client manages its own context, so no message is dropped or moved."""
        if self.continue_final_message and self.add_generation_prompt:
            raise_faults([Fault("continue_final_message", "it and add_generation_prompt cannot both be true")])
        self.apply(settings)
        self._add_variables(settings)
        for turn in self.messages:
            role = "system" if turn.role == "developer" else turn.role
            settings.messages.messages.add(role=role, content=turn.content or turn.refusal or "", name=turn.name)
        if self.continue_final_message or self.messages[-1].prefix:
            settings.messages.ending = Messages.ENDING_CONTINUED
        elif self.add_generation_prompt is False:
            settings.messages.ending = Messages.ENDING_CLOSED
        return [settings]

    def _add_variables(self, settings: PredictRequest) -> None:
        """With a formatter thinking is always off, so only variables that turn something off are accepted."""
        variables = self.model_dump(include={"enable_thinking"}, exclude_none=True) | (self.chat_template_kwargs or {})
        if settings.HasField("formatter"):
            if any(variables.values()):
                raise_faults([Fault("chat_template_kwargs", "this model has a formatter in place of a chat template")])
        elif variables:
            raise_faults(fill(changes := PredictRequest(), {"chat_template_kwargs": variables}))
            settings.MergeFrom(changes)


def _prompts(prompt: Any) -> Any:
    is_one = isinstance(prompt, str) or (isinstance(prompt, list) and prompt and isinstance(prompt[0], int))
    return [prompt] if is_one else prompt


class Completion(Sampling):
    prompt: Annotated[list[str | Tokens], BeforeValidator(_prompts), Field(min_length=1, max_length=MAX_PROMPTS)]

    def requests(self, settings: PredictRequest) -> list[PredictRequest]:
        """A prompt is used verbatim, without the submission's formatter and stopping words."""
        raise_faults([Fault("prompt", "a stream takes one prompt")] if self.stream and len(self.prompt) > 1 else [])
        settings.generation_params.stopping_words.Clear()
        self.apply(settings)
        requests = [PredictRequest(text=p) if isinstance(p, str) else PredictRequest(token_ids=p) for p in self.prompt]
        for request in requests:
            request.MergeFrom(settings)
        return requests
