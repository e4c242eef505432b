"""Renders the prompt that a conversation would become, for a form that shows it as the user types."""

import functools
import time

from greenroom.core.errors import WrongState, raise_faults
from greenroom.core.settings import Settings
from greenroom.gateway.submissions.kinds.registry import kind_of
from greenroom.prompts.prompter import Prompter
from greenroom.prompts.spec import spec_faults
from greenroom.stores.open_source import open_source
from greenroom.v1.gateway_pb2 import RenderedPrompt, RenderPromptRequest
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.submission_pb2 import Submission

CACHE_SECONDS, CACHED_TOKENIZERS = 60, 4


class PromptPreviews:
    def __init__(self, settings: Settings) -> None:
        @functools.lru_cache(CACHED_TOKENIZERS)
        def prompter(source: str, revision: str, hub_token: str, period: int) -> Prompter:
            return Prompter(open_source(source, revision, settings, hub_token))

        self._settings, self._prompter = settings, prompter

    def render(self, request: RenderPromptRequest, record: Case, hub_token: str) -> RenderedPrompt:
        """Uses the tokenizer of `record`, from its artifact if it has one, and the spec of `request`."""
        raise_faults(spec_faults(request.spec, self._settings))
        if refusal := kind_of(record).refusal("preview"):
            raise WrongState(refusal)
        submission = record.submission
        source, revision = record.source, submission.model_revision or record.requested_revision
        if submission.artifact.digest and submission.status != Submission.STATUS_TORNDOWN:
            source, revision = submission.artifact.digest, ""
        prompter = self._prompter(source, revision, hub_token, int(time.monotonic() // CACHE_SECONDS))
        prompt = prompter.preview(request.conversation, request.spec)
        return RenderedPrompt(model_input=prompt.text, token_ids=prompt.token_ids, dropped=prompt.dropped)
