"""From a request to the tokens that the engine reads and the way that it samples, within the model's context."""

from greenroom.core.errors import ContextTooLong, Fault, refuse
from greenroom.core.io.proto_json import given, to_document
from greenroom.core.settings import Settings
from greenroom.engine.request import SamplingParams
from greenroom.formats.config import ModelConfig
from greenroom.predictor.sampler import TAG_TOKENS, Task
from greenroom.prompts.prompter import Prompt, Prompter
from greenroom.prompts.reasoning import left_open_by
from greenroom.prompts.spec import reasoning_tokens, request_faults, with_defaults
from greenroom.v1.generation_pb2 import GenerationParams, Messages
from greenroom.v1.predictor_pb2 import PredictRequest
from greenroom.v1.submission_pb2 import Spec


def task_of(asked: PredictRequest, prompter: Prompter, config: ModelConfig, settings: Settings) -> tuple[Prompt, Task]:
    variables, context = given(asked, "chat_template_kwargs"), max(0, config.context or 0)
    spec = Spec(
        generation_params=asked.generation_params, formatter=given(asked, "formatter"), chat_template_kwargs=variables
    )
    params, formatter = with_defaults(spec, prompter.has_chat_template)
    ceiling, is_raw = settings.max_input_tokens, not (asked.HasField("conversation") or asked.HasField("messages"))
    if asked.HasField("conversation"):
        refuse(request_faults(spec, settings))
        prompt = prompter.prompt(asked.conversation, formatter, params.max_input_tokens, variables)
        _leave_room_for_reply("conversation", len(prompt.token_ids), params, asked.fit_reply, context, ceiling)
    else:
        limit = min(context or ceiling, ceiling)
        if is_raw:
            key, prompt = "prompt", prompter.verbatim(list(asked.token_ids) or asked.text, limit)
        else:
            key, prompt = "messages", prompter.whole(asked.messages, formatter, limit, variables)
        _leave_room_for_reply(key, len(prompt.token_ids), params, asked.fit_reply, context, ceiling)
        refuse(request_faults(spec, settings))
    if config.vocab_size and (token := max(prompt.token_ids)) >= config.vocab_size:
        refuse([Fault("prompt" if is_raw else "model", f"the model's embeddings do not have token {token}")])

    if not (is_raw or asked.ignore_eos) and (turn_end := prompter.turn_end(formatter, variables)):
        params.stopping_words.append(turn_end)
    is_continued = is_raw or asked.messages.ending == Messages.ENDING_CONTINUED
    own = {"seed": given(asked, "seed"), "ignore_eos": asked.ignore_eos, "continues_prompt": is_continued}
    sampling = SamplingParams.of(**to_document(params), **own)
    if is_raw:
        return prompt, Task(prompt.token_ids, sampling, reasoning_tokens=None)
    budget = reasoning_tokens(params)
    if context:
        budget = min(budget, context - len(prompt.token_ids) - params.max_output_tokens - TAG_TOKENS)
    return prompt, Task(prompt.token_ids, sampling, max(0, budget), left_open_by(prompt.text))


def _leave_room_for_reply(
    key: str, tokens: int, params: GenerationParams, may_shorten: bool, context: int, ceiling: int
) -> None:
    if may_shorten and tokens < context:
        params.max_output_tokens = min(params.max_output_tokens, max(params.min_tokens, context - tokens))
    if 0 < context < tokens + params.max_output_tokens:
        sizes = f"{tokens} tokens and {params.max_output_tokens} for the reply"
        raise ContextTooLong.of(Fault(key, f"{sizes} are more than the model's context window of {context}"))
    if tokens > ceiling:
        raise ContextTooLong.of(
            Fault(key, f"{tokens} tokens are over the ceiling of {ceiling} (GREENROOM_MAX_INPUT_TOKENS)")
        )
