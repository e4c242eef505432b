"""Runs a scripted model's replies through the predictor's real prompts, engine requests and stream."""

import asyncio
import re

import pytest
import tokenizers

from greenroom.client.specs import parse_spec
from greenroom.formats.config import ModelConfig
from greenroom.predictor.generation_task import build_task
from greenroom.predictor.sampler import Sampler
from greenroom.prompts.prompter import Prompter
from greenroom.stores.open_source import open_source
from greenroom.v1.predictor_pb2 import PredictRequest
from tests.support.models import CHATML, save_tokenizer

OPENED = "<|im_start|>assistant\n"
SWITCH = CHATML + "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
THOUGHT = "The user is cold.\nI should say so."


def reasoning_model(written):
    """Returns the rest of the scripted turn, given what has been `written` of it."""
    if "</think>" in written:
        return ("\n\nCome in.<|im_end|>\nuser\nThanks!").removeprefix(written.partition("</think>")[2])
    return f"<think>{THOUGHT}\n</think>\n\nCome in.".removeprefix(written)


def answer(folder, settings, template=CHATML, spec=None, specials=(), model=reasoning_model):
    tokenizer = tokenizers.Tokenizer.from_file(path := str(save_tokenizer(folder, template) / "tokenizer.json"))
    tokenizer.add_special_tokens([*specials])
    tokenizer.save(path)
    prompter, pieces, (spec, _) = Prompter(open_source(str(folder), "", settings)), [], parse_spec(spec)
    predict_request = PredictRequest(conversation={"chat_history": [{"sender": "user", "message": "Brr."}]})
    predict_request.MergeFrom(
        PredictRequest(generation_params=spec.generation_params, chat_template_kwargs=prompter.variables(spec))
    )
    _, task = build_task(predict_request, prompter, ModelConfig(max_position_embeddings=4096), settings)

    async def generate(request):
        written = prompter.tokenizer.decode(request.prompt, keep_controls=True).rpartition(OPENED)[2]
        for token in prompter.tokenizer.encode_more(model(written) + "</s>"):
            if request.active:
                request.append_tokens([(token, 0.0)] * len(request.active))
        return request.replies

    completions = asyncio.run(Sampler(generate, prompter.tokenizer, task, pieces.extend).run())
    for index, completion in enumerate(completions):
        streamed = [piece for piece in pieces if piece.index == index]
        assert ("".join(p.text for p in streamed), "".join(p.reasoning for p in streamed)) == (
            completion.reply.text,
            completion.reasoning,
        )
        assert [bool(piece.finish_reason) for piece in streamed] == [False] * (len(streamed) - 1) + [True]
    [found] = {(completion.reasoning.strip(), completion.reply.text) for completion in completions}
    assert len(completions) == task.sampling.best_of
    return found


def test_thinking_is_off_where_the_template_allows_unless_the_spec_turns_it_on(tmp_path, settings):
    assert answer(tmp_path, settings, SWITCH) == ("", "Come in.")
    assert answer(tmp_path, settings, SWITCH, {"chat_template_kwargs": {"enable_thinking": True}}) == (
        THOUGHT,
        "Come in.",
    )


@pytest.mark.parametrize("template", [CHATML, CHATML + "<think>"], ids=["the model opens it", "the prompt does"])
@pytest.mark.parametrize("specials", [(), ("<think>", "</think>")])
@pytest.mark.parametrize("params", [{"max_output_tokens": 12}, {"temperature": 0}, {"stopping_words": ["\n"]}], ids=str)
def test_reasoning_is_separate_from_the_reply_and_uses_none_of_its_tokens(
    tmp_path, settings, template, specials, params
):
    assert answer(tmp_path, settings, template, {"generation_params": params}, specials) == (THOUGHT, "Come in.")


@pytest.mark.parametrize(
    ("opening", "ending"),
    [
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
        ("<|channel>thought\n", "\n<channel|>"),
    ],
    ids=["gpt-oss", "Gemma 4"],
)
def test_a_reasoning_channel_is_separate_from_the_reply(tmp_path, settings, opening, ending):
    """As in gpt-oss, the last turn ends with EOS, and earlier turns with the token that also ends reasoning."""
    template = CHATML.replace("<|im_end|>", "{{ '</s>' if loop.last and not add_generation_prompt else '<|end|>' }}")
    specials = ["<|end|>", *re.findall("<[^>]+>", opening + ending)]
    model = f"{opening}{THOUGHT}{ending}Come in.".removeprefix
    assert answer(tmp_path, settings, template, specials=specials, model=model) == (THOUGHT, "Come in.")
    assert Prompter(open_source(str(tmp_path), "", settings)).turn_end(None) == ""


def test_reasoning_that_runs_out_of_its_budget_is_closed_and_a_reply_still_follows(tmp_path, settings):
    params = {"max_output_tokens": 12, "max_reasoning_tokens": 16}
    reasoning, reply = answer(tmp_path, settings, spec={"generation_params": params})
    assert reply == "Come in." and THOUGHT.startswith(reasoning) and 0 < len(reasoning) < len(THOUGHT)


@pytest.mark.parametrize("text", ["<thin ice", "<", " ", "I write <think> first."])
def test_a_reply_that_only_looks_like_reasoning_is_a_reply(tmp_path, settings, text):
    assert answer(tmp_path, settings, model=lambda _: text) == ("", text)


def test_no_stopping_word_ends_a_reply_before_min_tokens(tmp_path, settings):
    params = {"stopping_words": ["!"], "min_tokens": 4}
    assert answer(tmp_path, settings, spec={"generation_params": params}, model=lambda _: "A!Z Z Z Z!B") == (
        "",
        "A!Z Z Z Z",
    )
