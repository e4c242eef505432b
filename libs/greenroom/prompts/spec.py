"""The defaults of a submission's generation settings, and their validation."""

from greenroom.core.errors import Fault
from greenroom.core.io.validation import violations
from greenroom.core.settings import Settings
from greenroom.prompts.formatter import formatter_faults, omission_faults, with_default_templates
from greenroom.v1.generation_pb2 import Formatter, GenerationParams, Reward
from greenroom.v1.submission_pb2 import Spec

LIKELIHOOD, BUILT_IN_ENGINE = "likelihood", "greenroom"
DEFAULT_PARAMS = GenerationParams(
    temperature=1.0,
    top_p=1.0,
    min_p=0.0,
    top_k=40,
    presence_penalty=0.0,
    frequency_penalty=0.0,
    max_input_tokens=1024,
    best_of=8,
    max_output_tokens=64,
)
# These stay unset at their defaults, so that stored submissions that lack them keep their fingerprints.
REASONING_TOKENS = 1024
LEFT_UNSET = {"repetition_penalty": 1.0, "min_tokens": 0, "max_reasoning_tokens": REASONING_TOKENS}
CEILINGS = {
    "max_input_tokens": "max_input_tokens",
    "max_output_tokens": "max_output_tokens",
    "max_reasoning_tokens": "max_input_tokens",
    "best_of": "max_best_of",
}
RESERVED_VARIABLES = ("messages", "add_generation_prompt", "tools", "documents")


def with_defaults(spec: Spec, has_chat_template: bool) -> tuple[GenerationParams, Formatter | None]:
    """The effective parameters and formatter. No formatter means the model's chat template."""
    params = GenerationParams()
    formatter = with_default_templates(spec.formatter) if spec.HasField("formatter") or not has_chat_template else None
    params.CopyFrom(DEFAULT_PARAMS)
    params.MergeFrom(spec.generation_params)
    for name, default in LEFT_UNSET.items():
        if getattr(params, name) == default:
            params.ClearField(name)  # type: ignore[arg-type]
    if not params.HasField("stopping_words"):
        params.stopping_words.SetInParent()
        params.stopping_words.extend([] if formatter is None else ["\n"])
    return params, formatter


def reasoning_tokens(params: GenerationParams) -> int:
    return params.max_reasoning_tokens if params.HasField("max_reasoning_tokens") else REASONING_TOKENS


def reward_source(spec: Spec, settings: Settings) -> str:
    """The name of the reward model, or LIKELIHOOD if the model's likelihood ranks its replies."""
    return (settings.reward_model if spec.reward_model in ("", "default") else spec.reward_model) or LIKELIHOOD


def reward_of(spec: Spec) -> Reward:
    formatter = with_default_templates(spec.reward_formatter) if spec.HasField("reward_formatter") else None
    return Reward(formatter=formatter, max_input_tokens=spec.reward_max_input_tokens, label=spec.reward_label)


def server_of(spec: Spec) -> str:
    """The name of the configured inference server that a spec asks for. Empty for the built-in engine."""
    return "" if spec.engine == BUILT_IN_ENGINE else spec.engine


def spec_faults(spec: Spec, settings: Settings) -> list[Fault]:
    """The faults of a new submission's spec that do not depend on the model."""
    faults = request_faults(spec, settings)
    if spec.HasField("formatter"):
        faults += [fault for fault in omission_faults(spec.formatter) if fault.field not in dict(faults)]
        if len(spec.chat_template_kwargs):
            faults.append(Fault("chat_template_kwargs", "they are for the chat template, which a formatter replaces"))
    return faults


def request_faults(spec: Spec, settings: Settings) -> list[Fault]:
    """The faults that make a spec impossible to serve. They are also checked on each request."""
    faults = violations(spec) + formatter_faults(spec.formatter)
    faults += formatter_faults(spec.reward_formatter, "reward_formatter")
    if server_of(spec) not in ("", *settings.servers):
        known = ", ".join([BUILT_IN_ENGINE, *settings.servers])
        faults.append(Fault("engine", f"{spec.engine!r} is not configured; use {known}"))
    params, _ = with_defaults(spec, has_chat_template=True)
    reserved = [name for name in RESERVED_VARIABLES if name in spec.chat_template_kwargs]
    faults += [Fault(f"chat_template_kwargs.{name}", "cannot be set") for name in reserved]
    if params.min_tokens > params.max_output_tokens:
        faults.append(Fault("generation_params.min_tokens", f"is over max_output_tokens, {params.max_output_tokens}"))
    for key, setting in CEILINGS.items():
        if (value := getattr(params, key)) > (ceiling := getattr(settings, setting)):
            source = f"GREENROOM_{setting.upper()}, read when the mesh starts"
            faults.append(Fault(f"generation_params.{key}", f"{value} is over the ceiling of {ceiling} ({source})"))
    return faults


def window_faults(params: GenerationParams, context: int | None) -> list[Fault]:
    if context and 0 < context < params.max_input_tokens + params.max_output_tokens:
        problem = (
            f"{params.max_input_tokens} and max_output_tokens {params.max_output_tokens} together "
            f"are more than the model's context window of {context}"
        )
        return [Fault("generation_params.max_input_tokens", problem)]
    return []
