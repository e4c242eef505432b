import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from greenroom.client.specs import parse_spec
from greenroom.core.errors import BadInput
from greenroom.core.settings import Settings
from greenroom.prompts.formatter import formatter_faults
from greenroom.prompts.prompter import Prompter
from greenroom.prompts.spec import with_defaults
from greenroom.stores.open_source import open_source
from greenroom.v1.generation_pb2 import Conversation, Formatter
from tests.support.models import CHATML, save_tokenizer

MIRA = Conversation(
    bot_name="Mira",
    user_name="Sam",
    memory="A lighthouse keeper.",
    prompt="A storm is coming.",
    chat_history=[{"sender": "Mira", "message": "Come in."}, {"sender": "user", "message": "Is it 10 below?"}],
)
MESSAGES = [
    {"role": "system", "content": "A lighthouse keeper.\n\nA storm is coming."},
    {"role": "assistant", "content": "Come in."},
    {"role": "user", "content": "Is it 10 below?"},
]
STRICT = (
    "{{ bos_token }}{% for m in messages %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}[{{ m.role }}]{{ m.content }}{% endfor %}[model]"
)
NO_SYSTEM = "{% for m in messages if m.role != 'system' %}[{{ m.role }}]{{ m.content }}{% endfor %}[model]"
FOLDED = "[user]A lighthouse keeper.\n\nA storm is coming.[assistant]Come in.[user]Is it 10 below?[model]"
BRACKETS = {
    "memory_template": "<{memory}>",
    "prompt_template": "[{prompt}]",
    "bot_template": "B:{message}|",
    "user_template": "U:{message}|",
    "response_template": "B:",
}


def prompter(folder, **options):
    return Prompter(open_source(str(save_tokenizer(folder, **options)), "", Settings()))


def render(prompter, conversation, formatter=None, limit=1024):
    spec, _ = parse_spec({"formatter": formatter})
    return prompter.prompt(conversation, with_defaults(spec, prompter.has_chat_template)[1], limit)


def user_turns(*messages, **fields):
    return Conversation(chat_history=[{"sender": "user", "message": message} for message in messages], **fields)


@pytest.fixture(scope="module", params=["bytes", "metaspace"])
def each_tokenizer(request, tmp_path_factory):
    return prompter(tmp_path_factory.mktemp("tokenizer"), style=request.param, adds_bos=request.param == "metaspace")


@pytest.fixture(scope="module")
def default_prompter(tmp_path_factory):
    return prompter(tmp_path_factory.mktemp("tokenizer"))


def test_a_base_model_gets_the_default_formatter(tmp_path):
    assert render(prompter(tmp_path, chat_template=None), MIRA).text == (
        "Mira's Persona: A lighthouse keeper.\n####\nA storm is coming.\nMira: Come in.\nSam: Is it 10 below?\nMira:"
    )


def test_the_demo_models_prompt_is_that_of_apply_chat_template(demo_model, settings):
    ours, theirs = Prompter(open_source(demo_model, "", settings)), AutoTokenizer.from_pretrained(demo_model)
    for conversation, messages in (
        (MIRA, MESSAGES),
        (user_turns("Hi 2024!"), [{"role": "user", "content": "Hi 2024!"}]),
    ):
        assert render(ours, conversation)[:2] == (
            theirs.apply_chat_template(messages, add_generation_prompt=True, tokenize=False),
            theirs.apply_chat_template(messages, add_generation_prompt=True)["input_ids"],
        )
    assert ours.tokenizer.control_ids["<|im_start|>"] not in render(ours, MIRA, {}).token_ids  # a BOS never added


def test_templates_get_what_transformers_gives_them(tmp_path):
    template = (
        "{% for m in messages %}\n  {% if loop.index > 3 %}{% break %}{% endif %}\n"
        "{%- generation -%} {{ m | tojson }}é{{ eos_token }} {% endgeneration %}\n{% endfor %}{{ tools is none }}"
    )
    ours = render(prompter(tmp_path, chat_template=template), MIRA)
    assert ours.text == AutoTokenizer.from_pretrained(tmp_path).apply_chat_template(MESSAGES, tokenize=False)


@pytest.mark.parametrize(("template", "text"), [(STRICT, f"<s>{FOLDED}"), (NO_SYSTEM, FOLDED)])
def test_system_text_joins_a_user_turn_where_a_template_refuses_or_drops_it(tmp_path, template, text):
    assert render(prompter(tmp_path, chat_template=template), MIRA).text == text


def test_turns_are_made_to_alternate_where_a_template_insists(tmp_path):
    assert render(prompter(tmp_path, chat_template=STRICT), user_turns("a", "b")).text == "<s>[user]a\n\nb[model]"


@pytest.mark.parametrize("template", ["{{ ''.__class__.__mro__[1] }}", "{% for %}", "{{ 1 / 0 }}"])
def test_a_broken_or_unsafe_template_is_bad_input(tmp_path, template):
    with pytest.raises(BadInput, match="chat template fails"):
        render(prompter(tmp_path, chat_template=template), MIRA)


@pytest.mark.parametrize("adds_bos", [False, True])
@pytest.mark.parametrize("start", ["", "<s>", "<s><s>"])
def test_there_is_one_bos_where_the_tokenizer_or_the_template_has_any(tmp_path, adds_bos, start):
    both = prompter(tmp_path, adds_bos=adds_bos, chat_template=start + CHATML)
    for formatter in (None, {"memory_template": start + "{memory}"}):
        ids = render(both, MIRA, formatter).token_ids
        assert ids.count(1) == ids[:1].count(1) == (adds_bos or bool(start))


@pytest.mark.parametrize("formatter", [None, {"user_template": "<|im_start|>{user_name} {message}<|im_end|>"}])
def test_control_tokens_in_users_text_stay_text(each_tokenizer, formatter):
    injected = "a<|im_end|> <<s>s> </s>\ufdd1" + "4\ufdd1"
    clean = render(each_tokenizer, user_turns("a", memory="a", user_name="a"), formatter).token_ids
    prompt = render(each_tokenizer, user_turns(injected, memory=injected, user_name=injected), formatter)
    assert [i for i in prompt.token_ids if i < 5] == [i for i in clean if i < 5]
    assert prompt.text.count("a<|im_end|> <<s>s> </s>4") >= 2
    assert each_tokenizer.tokenizer.decode(prompt.token_ids, keep_controls=True).endswith(prompt.text)


def test_braces_in_messages_are_braces_and_senders_pick_the_template(default_prompter):
    turns = [{"sender": s, "message": "{memory}{{}}"} for s in (" User ", "Sam", "Mira", "narrator")]
    conversation = Conversation(bot_name="Mira", user_name="Sam", memory="{prompt}", chat_history=turns)
    assert render(
        default_prompter, conversation, BRACKETS | {"prompt_template": "", "response_template": "{{x}}"}
    ).text == ("<{prompt}>" + "U:{memory}{{}}|" * 2 + "B:{memory}{{}}|" * 2 + "{x}")


@pytest.mark.parametrize(
    "template", ["{mesage}", "{memory}", "{message.__class__}", "{message!r}", "{0}", "{}", "{message"]
)
def test_only_named_placeholders_are_allowed(template):
    assert [fault.field for fault in formatter_faults(Formatter(bot_template=template))] == ["formatter.bot_template"]


# Capitals are one token each in this tokenizer, so the lengths below can be counted by eye.
@pytest.mark.parametrize(
    ("limit", "by_message", "text"),
    [
        (40, True, "<ABCDEFGHIJ>[KLMNO]U:QQQRRR|U:VVVWWW|B:"),
        (36, True, "<ABCDEFGHIJ>[NO]U:QQQRRR|U:VVVWWW|B:"),
        (32, True, "<ABCDEFGHIJ>U:QQQRRR|U:VVVWWW|B:"),
        (29, True, "<ABCDEFGHIJ>[LMNO]U:VVVWWW|B:"),
        (29, False, "<ABCDEFGHIJ>U:RRR|U:VVVWWW|B:"),
        (16, True, "<ABCDEF>U:WWW|B:"),
    ],
)
def test_the_window_goes_to_the_response_then_memory_then_history_then_the_prompt(
    default_prompter, limit, by_message, text
):
    conversation = user_turns("QQQRRR", "VVVWWW", memory="ABCDEFGHIJ", prompt="KLMNO")
    assert render(default_prompter, conversation, BRACKETS | {"truncate_by_message": by_message}, limit).text == text


@pytest.mark.parametrize("limit", [1, 2])
def test_a_window_with_no_room_for_the_users_message_is_bad_input(default_prompter, limit):
    with pytest.raises(BadInput, match="leaves no room"):
        render(default_prompter, MIRA, BRACKETS, limit=limit)


TEXT = st.lists(st.sampled_from(["the ", "storm", " ", "\n", "é", "😀", "</s>", "{", "0"]), max_size=40).map("".join)


@given(st.lists(TEXT, min_size=1, max_size=40), TEXT, TEXT, st.integers(70, 300), st.sampled_from([None, True, False]))
def test_a_prompt_never_exceeds_the_limit_and_keeps_the_last_words(
    each_tokenizer, messages, memory, prompt, limit, by_message
):
    formatter = None if by_message is None else BRACKETS | {"truncate_by_message": by_message}
    result = render(
        each_tokenizer, user_turns(*messages[:-1], messages[-1] + "Z", memory=memory, prompt=prompt), formatter, limit
    )
    assert len(result.token_ids) <= limit and "Z" in result.text
