"""Turns a PredictRequest into prompt tokens and sampling parameters that fit the model's context window."""

from greenroom.core.errors import ContextTooLong, Fault, raise_faults
from greenroom.core.io.proto_json import field_or_none, to_document
from greenroom.core.settings import Settings
from greenroom.engine.request import SamplingParams
from greenroom.formats.config import ModelConfig
from greenroom.predictor.sampler import TAG_TOKENS, GenerationTask
from greenroom.prompts.prompter import Prompt, Prompter
from greenroom.prompts.reasoning import left_open_by
from greenroom.prompts.spec import reasoning_tokens, request_faults, with_defaults
from greenroom.v1.generation_pb2 import GenerationParams, Messages
from greenroom.v1.predictor_pb2 import PredictRequest
from greenroom.v1.submission_pb2 import Spec


def build_task(
    request: PredictRequest, prompter: Prompter, config: ModelConfig, settings: Settings
) -> tuple[Prompt, GenerationTask]:
    variables, context = field_or_none(request, "chat_template_kwargs"), max(0, config.context or 0)
    formatter = field_or_none(request, "formatter")
    spec = Spec(generation_params=request.generation_params, formatter=formatter, chat_template_kwargs=variables)
    params, formatter = with_defaults(spec, prompter.has_chat_template)
    ceiling, is_raw = settings.max_input_tokens, not (request.HasField("conversation") or request.HasField("messages"))
    if request.HasField("conversation"):
        raise_faults(request_faults(spec, settings))
        prompt = prompter.prompt(request.conversation, formatter, params.max_input_tokens, variables)
        _leave_room_for_reply("conversation", len(prompt.token_ids), params, request.fit_reply, context, ceiling)
    else:
        limit = min(context or ceiling, ceiling)
        if is_raw:
            key, prompt = "prompt", prompter.from_raw(list(request.token_ids) or request.text, limit)
        else:
            key, prompt = "messages", prompter.from_messages(request.messages, formatter, limit, variables)
        _leave_room_for_reply(key, len(prompt.token_ids), params, request.fit_reply, context, ceiling)
        raise_faults(request_faults(spec, settings))
    if config.vocab_size and (token := max(prompt.token_ids)) >= config.vocab_size:
        raise_faults([Fault("prompt" if is_raw else "model", f"the model's embeddings do not have token {token}")])

    if not (is_raw or request.ignore_eos) and (turn_end := prompter.turn_end(formatter, variables)):
        params.stopping_words.append(turn_end)
    is_continued = is_raw or request.messages.ending == Messages.ENDING_CONTINUED
    extra = {"seed": field_or_none(request, "seed"), "ignore_eos": request.ignore_eos, "continues_prompt": is_continued}
    sampling = SamplingParams.of(**to_document(params), **extra)
    if is_raw:
        return prompt, GenerationTask(prompt.token_ids, sampling, not request.skip_cache, reasoning_tokens=None)
    budget = reasoning_tokens(params)
    if context:
        budget = min(budget, context - len(prompt.token_ids) - params.max_output_tokens - TAG_TOKENS)
    open_tags = left_open_by(prompt.text)
    return prompt, GenerationTask(prompt.token_ids, sampling, not request.skip_cache, max(0, budget), open_tags)


def _leave_room_for_reply(
    key: str, tokens: int, params: GenerationParams, can_shorten: bool, context: int, ceiling: int
) -> None:
    if can_shorten and tokens < context:
        params.max_output_tokens = min(params.max_output_tokens, max(params.min_tokens, context - tokens))
    if 0 < context < tokens + params.max_output_tokens:
        sizes = f"{tokens} tokens and {params.max_output_tokens} for the reply"
        raise ContextTooLong.of(Fault(key, f"{sizes} are more than the model's context window of {context}"))
    if tokens > ceiling:
        problem = f"{tokens} tokens are over the ceiling of {ceiling} (GREENROOM_MAX_INPUT_TOKENS)"
        raise ContextTooLong.of(Fault(key, problem))
