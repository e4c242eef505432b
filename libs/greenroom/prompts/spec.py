"""The defaults of a submission's generation settings, and what can be wrong with them."""

from greenroom.core.errors import Fault
from greenroom.core.settings import Settings
from greenroom.core.validation import violations
from greenroom.prompts.formatter import DEFAULT_FORMATTER, formatter_faults
from greenroom.v1.generation_pb2 import Formatter, GenerationParams
from greenroom.v1.submission_pb2 import Spec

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


def with_defaults(spec: Spec, has_chat_template: bool) -> tuple[GenerationParams, Formatter | None]:
    """The parameters and the formatter that are used. No formatter means the model's chat template."""
    params, formatter = GenerationParams(), None
    if spec.HasField("formatter") or not has_chat_template:
        formatter = Formatter()
        formatter.CopyFrom(DEFAULT_FORMATTER)
        formatter.MergeFrom(spec.formatter)
    params.CopyFrom(DEFAULT_PARAMS)
    params.MergeFrom(spec.generation_params)
    if not params.HasField("stopping_words"):
        params.stopping_words.SetInParent()
        params.stopping_words.extend([] if formatter is None else ["\n"])
    return params, formatter


def spec_faults(spec: Spec, settings: Settings) -> list[Fault]:
    """What is wrong whatever the model."""
    faults = violations(spec) + formatter_faults(spec.formatter)
    params, _ = with_defaults(spec, has_chat_template=True)
    for key, setting in (("max_input_tokens",) * 2, ("max_output_tokens",) * 2, ("best_of", "max_best_of")):
        if (value := getattr(params, key)) > (ceiling := getattr(settings, setting)):
            problem = (
                f"{value} is over the ceiling of {ceiling} (GREENROOM_{setting.upper()}, read when the mesh starts)"
            )
            faults.append(Fault(f"generation_params.{key}", problem))
    return faults


def window_faults(params: GenerationParams, context: int | None) -> list[Fault]:
    if context and 0 < context < params.max_input_tokens + params.max_output_tokens:
        problem = (
            f"{params.max_input_tokens} and max_output_tokens {params.max_output_tokens} together "
            f"are more than the model's context window of {context}"
        )
        return [Fault("generation_params.max_input_tokens", problem)]
    return []
