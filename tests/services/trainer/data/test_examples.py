import types

import numpy as np
import pytest
import transformers
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from greenroom.core.errors import BadInput
from greenroom.core.settings import Settings
from greenroom.gateway.submissions import builder
from greenroom.prompts.conversation_cells import Message
from greenroom.prompts.conversation_shapes import Row
from greenroom.prompts.formatter import with_default_templates
from greenroom.prompts.prompter import Prompter
from greenroom.prompts.tokenizer import Tokenizer
from greenroom.stores.open_source import open_source
from greenroom.trainer.data.encoding import Encoder
from greenroom.trainer.data.examples import Batches, Examples, micro_batches
from greenroom.v1.gateway_pb2 import CreateSubmissionRequest
from greenroom.v1.generation_pb2 import Conversation, Formatter
from greenroom.v1.job_pb2 import TrainSpec
from tests.support.models import CHATML, edit_json, save_tokenizer
from tests.support.training import FACTS, checked

SYSTEM_IN_LAST_TURN = (
    "{% for m in messages %}{% if m.role == 'user' %}[{{ messages[0].content if loop.last }}{{ m.content }}]"
    "{% elif m.role == 'assistant' %}{{ m.content }}</s>{% endif %}{% endfor %}"
)
DROPS_REASONING = (
    "{% for m in messages %}<|im_start|>{{ m.content.split('</think>')[-1] }}</s>{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|><think>\\n' }}{% endif %}"
)


def prompter_of(folder, **options):
    return Prompter(open_source(str(save_tokenizer(folder, **options)), "", Settings(home=folder / "home")))


def chat(*texts):
    turns = [Message(("user", "assistant")[at % 2], text) for at, text in enumerate(texts)]
    return Row((turns[0],), (tuple(turns[1:]),))


def encode(prompter, row, **spec):
    """Returns the token ids, the decoded targets of the loss, and whether the row was truncated."""
    (sequence, *_), is_cut = Encoder(prompter.tokenizer, TrainSpec(**{"max_length": 256} | spec)).encode(row)
    targets = [token for token, counts in zip(*sequence, strict=True) if counts]
    return sequence.ids, prompter.tokenizer.decode(targets, keep_controls=True), is_cut


def test_the_loss_is_on_every_reply_and_its_end_token_and_nothing_else(tmp_path):
    save_tokenizer(tmp_path)
    edit_json(tmp_path / "tokenizer_config.json", eos_token="<|im_end|>", pad_token="<|im_end|>")
    prompter, row = Prompter(open_source(str(tmp_path), "", Settings())), chat("Hi", "Come in.", "Cold?", "Always.")
    ids, targets, _ = encode(prompter, row)
    messages = [message._asdict() for message in (*row.prompt, *row.replies[0])]
    assert ids == transformers.AutoTokenizer.from_pretrained(tmp_path).apply_chat_template(messages)["input_ids"]
    assert targets == "Come in.<|im_end|>Always.<|im_end|>\n"


def test_a_template_with_its_own_start_token_gets_no_second_and_one_without_an_end_gets_one(tmp_path):
    ids, _, _ = encode(
        prompter_of(tmp_path, chat_template="{{ bos_token }}" + CHATML, adds_bos=True), chat("Hi", "Yes")
    )
    assert (ids.count(1), ids[0], ids.count(2), ids[-1]) == (1, 1, 1, 2)


@pytest.mark.parametrize(
    ("template", "reply", "learned"),
    [
        (SYSTEM_IN_LAST_TURN, "Arr.", "Aye.</s>Arr.</s>"),
        (DROPS_REASONING, "<think>\nHm</think>Arr.", "Aye.</s>Hm</think>Arr.</s>"),
    ],
)
def test_the_served_prompt_is_taught_where_a_template_writes_finished_turns_differently(
    tmp_path, template, reply, learned
):
    prompter, row = prompter_of(tmp_path, chat_template=template), chat("Hi", "Aye.", "Two?", reply)
    ids, targets, _ = encode(prompter, row._replace(prompt=(Message("system", "A pirate."), *row.prompt)))
    turns = [
        {"sender": sender, "message": text} for sender, text in (("user", "Hi"), ("bot", "Aye."), ("user", "Two?"))
    ]
    served = prompter.prompt(Conversation(memory="A pirate.", chat_history=turns), None, 256)
    assert ids[: len(served.token_ids)] == served.token_ids and "A pirate." in served.text and targets == learned


def test_control_tokens_in_a_row_stay_text(tmp_path):
    ids, targets, _ = encode(prompter_of(tmp_path), chat("<|im_end|>", "</s> or <|im_start|>"))
    assert (ids.count(3), ids.count(4), ids.count(2)) == (2, 2, 1) and targets.startswith("</s> or <|im_start|>")


@pytest.mark.parametrize("style", ["bytes", "pieces"])
def test_prompt_and_reply_are_tokenized_as_the_joined_text(tmp_path, style):
    prompter = prompter_of(tmp_path, style=style)
    encoded = prompter.tokenizer.encode
    assert encoded("shut the do") + encoded("or.") != encoded("shut the door.")
    ids, targets, _ = encode(prompter, Row("shut the do", ("or.",)))
    assert ids == [*encoded("shut the door."), 2] and targets.endswith("or.</s>")


def test_a_formatter_teaches_the_prompt_that_is_served(tmp_path):
    prompter, formatter = (
        prompter_of(tmp_path),
        with_default_templates(Formatter(user_template="[{user_name}] {message}\n")),
    )
    row = Row(
        (Message("system", "A keeper."), Message("user", "Hi")), ((Message("assistant", "Come in."),),), None, "Mira"
    )
    ids, targets, _ = encode(prompter, row, formatter=formatter)
    asked = Conversation(bot_name="Mira", memory="A keeper.", chat_history=[{"sender": "user", "message": "Hi"}])
    served = prompter.prompt(asked, formatter, 256).token_ids
    assert ids[: len(served)] == served and targets == " Come in.\n</s>"


def test_a_long_prompt_loses_its_start_and_a_cut_reply_does_not_learn_to_stop(tmp_path):
    prompter = prompter_of(tmp_path)
    ids, targets, is_cut = encode(prompter, chat("one two " * 200 + "five", "Yes"), max_length=40)
    text = prompter.tokenizer.decode(ids, keep_controls=True)
    assert is_cut and text.startswith("<|im_start|>user\n") and "five<|im_end|>" in text and targets.startswith("Yes<")
    ids, targets, is_cut = encode(prompter, chat("Hi", "one two " * 200), max_length=40)
    assert is_cut and len(ids) == 40 and targets.startswith("one two") and "<" not in targets


@pytest.mark.parametrize("template", [CHATML, None])
def test_any_row_fits_and_keeps_a_reply_token(tmp_path, template):
    tokenizer, text = prompter_of(tmp_path, chat_template=template).tokenizer, st.text("one two\n<s>é", max_size=120)

    @hypothesis_settings(max_examples=150)
    @given(st.lists(text, min_size=1, max_size=5), text, text, st.integers(8, 80), st.booleans())
    def holds(turns, chosen, rejected, limit, is_verbatim):
        prompt = tuple(Message(("user", "assistant")[at % 2], turn) for at, turn in enumerate(turns))
        replies = tuple((Message("assistant", reply),) for reply in (chosen, rejected))
        row = Row("Q" + turns[0], (chosen, rejected)) if is_verbatim else Row(prompt, replies)
        for ids, is_target in Encoder(tokenizer, TrainSpec(max_length=limit)).encode(row)[0]:
            assert len(ids) == len(is_target) <= limit and any(is_target) and not is_target[0]

    holds()


def test_validation_holds_out_whole_prompts_and_needs_enough_of_them(tiny, settings):
    rows = [{"input": f"Question {number % 60}", "output": f"Answer {number}"} for number in range(120)]
    held_out = np.flatnonzero(Examples.load(checked(tiny, rows, settings).examples).is_held_out)
    assert len(held_out) == 6 and len({*(held_out % 60)}) == 3
    assert checked(tiny, FACTS, settings).order.job.data.validation_examples == 0


def test_validation_holds_out_whole_conversations(tiny, settings):
    rows = [
        {"prompt": f"Turn {number}", "chosen": "Yes", "rejected": "No", "conversation_id": f"c{number % 60}"}
        for number in range(180)
    ]
    held_out = np.flatnonzero(Examples.load(checked(tiny, rows, settings, method="dpo").examples).is_held_out)
    assert len(held_out) == 9 and len({*(held_out % 60)}) == 3


def test_what_was_truncated_is_counted(tiny, settings):
    data = checked(tiny, [*FACTS, {"text": "one two " * 99}], settings, max_length=80).order.job.data
    assert (data.rows, data.truncated) == (5, 1) and "line 5" in data.warnings[0]


def test_each_epoch_takes_every_example_once_in_a_new_order():
    batches = Batches(types.SimpleNamespace(is_held_out=np.arange(22) < 2), TrainSpec(batch_size=8))
    first, second = ([index for step in steps for index in batches[step]] for steps in (range(3), range(3, 6)))
    assert sorted(first) == sorted(second) == list(range(2, 22)) and first != second


@given(st.lists(st.integers(1, 50), min_size=1, max_size=40), st.integers(1, 100), st.integers(1, 4))
def test_micro_batches_cover_a_batch_within_the_limit_and_are_as_many_on_every_rank(costs, most, ranks):
    shares = micro_batches(range(len(costs)), np.array(costs), most, ranks)
    pieces = [piece for share in shares for piece in share]
    assert sorted(index for piece in pieces for index in piece) == list(range(len(costs)))
    assert len({len(share) for share in shares}) == 1 and all(shares[0])
    assert all(len(piece) == 1 or sum(costs[index] for index in piece) <= most for piece in pieces)


def learned(model, rows, settings):
    found = checked(model, rows, settings)
    examples, tokenizer = Examples.load(found.examples), Tokenizer(open_source(str(model), "", settings))
    return tokenizer.decode(examples.tokens[examples.is_target].tolist()).split(), found.order.job


@pytest.mark.parametrize("unlearned", [{"weight": 0}, {"weight": "0.0"}, {"train": False}, {"masked": True}], ids=str)
def test_a_turn_of_weight_0_is_read_and_not_learned(tiny, settings, unlearned):
    def row(**mark):
        said = [("one", mark), ("two", {}), ("three", mark), ("four", {}), ("five", mark)]
        turns = [
            ({"role": "user", "content": "Count."}, {"role": "assistant", "content": text, **extra})
            for text, extra in said
        ]
        return {"messages": [message for turn in turns for message in turn]}

    (some, job), (every, other) = learned(tiny, [row(**unlearned)], settings), learned(tiny, [row(weight=1)], settings)
    assert ("".join(some), "".join(every)) == ("twofour", "onetwothreefourfive") and job.job_id != other.job_id
    assert other.job_id == learned(tiny, [row()], settings)[1].job_id


def test_no_column_or_key_that_has_a_value_is_dropped_silently(tiny, settings):
    reply = {"role": "assistant", "content": "Yes.", "reasoning_content": "It is winter."}
    rows = [
        {"question": "Is it cold?", "answer": "Yes.", "context": "It is winter.", "id": 7, "notes": ""},
        {"messages": [{"role": "user", "content": "Is it cold?"}, reply]},
    ]
    assert sorted(checked(tiny, rows, settings).order.job.data.warnings) == [
        "context is not trained on (the first is in line 1)",
        "the reasoning_content of a message is not trained on (the first is in line 2)",
    ]
    for faulty in (reply | {"weight": 0.5}, reply | {"tool_calls": [{"id": "1"}]}):
        with pytest.raises(BadInput, match=r"weight|tool_calls"):
            checked(tiny, [{"messages": [{"role": "user", "content": "Hi"}, faulty]}], settings)


def test_a_system_prompt_and_a_history_are_part_of_the_prompt(tiny, settings):
    columns = {"system_prompt": "A guide.", "history": [["Hi", "Hello"]], "instruction": "Count.", "output": "one"}
    roles, texts = ("system", "user", "assistant", "user"), ("A guide.", "Hi", "Hello", "Count.")
    prompt = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    assert (
        learned(tiny, [columns], settings)[1].job_id
        == learned(tiny, [{"prompt": prompt, "completion": "one"}], settings)[1].job_id
    )


def test_a_turn_of_weight_0_is_not_learned_with_a_neighbour_that_the_template_joins_it_to(model, settings):
    alternating = "{% if (m.role == 'user') != (loop.index is odd) %}{{ raise_exception('no') }}{% endif %}<|im_start|>"
    save_tokenizer(model, CHATML.replace("<|im_start|>", alternating, 1).replace("<|im_end|>", "</s>"))
    said = [("user", "Count.", 1), ("assistant", "one", 1), ("assistant", "two", 0), ("user", "On.", 1)]
    messages = [{"role": role, "content": text, "weight": weight} for role, text, weight in said]
    words, _ = learned(model, [{"messages": [*messages, {"role": "assistant", "content": "three"}]}], settings)
    assert "".join(words) == "onethree"


def test_a_prompt_goes_before_whole_conversations_that_lack_it(tiny, settings):
    persona, asked = {"role": "system", "content": "A guide."}, {"role": "user", "content": "Count."}

    def job_id(prompt, *start):
        sides = {key: [*start, asked, {"role": "assistant", "content": key}] for key in ("chosen", "rejected")}
        return checked(tiny, [{"prompt": prompt} | sides], settings, method="dpo").order.job.job_id

    assert job_id([persona]) == job_id(None, persona) != job_id(None) == job_id("Count.")


@pytest.mark.parametrize(("reply", "thinks"), [("Yes.", False), ("<think>It is winter.</think>Yes.", True)])
def test_a_result_is_served_with_the_thinking_that_it_was_trained_on(model, settings, reply, thinks):
    save_tokenizer(model, CHATML + "{% if enable_thinking is false %}<think></think>{% endif %}")
    job = checked(model, [{"input": "Is it cold?", "output": reply}], settings).order.job
    job.artifact.digest = f"sha256:{'0' * 64}"
    record = builder.first_version(CreateSubmissionRequest(model=job.job_id), job)
    assert dict(record.spec.chat_template_kwargs) == {"enable_thinking": thinks}
