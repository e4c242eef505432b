"""The prompt that a conversation would become, for a form that shows it as the user types."""

import functools
import time

from greenroom.core.endpoints import is_endpoint
from greenroom.core.errors import WrongState, refuse
from greenroom.core.settings import Settings
from greenroom.prompts.prompter import Prompter
from greenroom.prompts.spec import spec_faults
from greenroom.stores.source import open_source
from greenroom.v1.gateway_pb2 import RenderedPrompt, RenderPromptRequest

FRESH_SECONDS, KEPT_TOKENIZERS = 60, 4


class PromptPreviews:
    def __init__(self, settings: Settings) -> None:
        @functools.lru_cache(KEPT_TOKENIZERS)
        def prompter(source: str, revision: str, hub_token: str, period: int) -> Prompter:
            return Prompter(open_source(source, revision, settings, hub_token))

        self._settings, self._prompter = settings, prompter

    def render(self, request: RenderPromptRequest, source: str, revision: str, hub_token: str) -> RenderedPrompt:
        refuse(spec_faults(request.spec, self._settings))
        if not source or is_endpoint(source):
            raise WrongState("a blend or an outside endpoint has no tokenizer here, so its prompt cannot be shown")
        prompter = self._prompter(source, revision, hub_token, int(time.monotonic() // FRESH_SECONDS))
        prompt = prompter.preview(request.conversation, request.spec)
        return RenderedPrompt(model_input=prompt.text, token_ids=prompt.token_ids, dropped=prompt.dropped)
