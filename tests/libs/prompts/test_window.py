"""What every prompt contains, for any template, any lengths and any last speaker."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from greenroom.client.specs import parse_spec
from greenroom.core.errors import BadInput
from greenroom.core.settings import Settings
from greenroom.prompts import sandbox
from greenroom.prompts.prompter import Prompter
from greenroom.prompts.spec import spec_faults, with_defaults
from greenroom.stores.open_source import open_source
from greenroom.v1.generation_pb2 import Conversation, Messages
from tests.support.models import CHATML, save_tokenizer

TURNS = (
    "{% set system = messages[0].content if messages and messages[0].role == 'system' else '' %}"
    "{% for m in messages[1 if system else 0:] %}"
)
ALTERNATE = (
    "{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('roles must alternate') }}{% endif %}"
)
TEMPLATES = {
    "ChatML": CHATML,
    "system text in the first turn, as Gemma 3": TURNS
    + ALTERNATE
    + "[{{ m.role }}]{{ system if loop.first }}{{ m.content | trim }}{% endfor %}[model]",
    "in the last if the user's, as Mistral Nemo": TURNS
    + ALTERNATE
    + "[{{ m.role }}]{{ system if loop.last and m.role == 'user' }}{{ m.content }}{% endfor %}",
    "a formatter": None,
}
words = st.sampled_from([1, 2, 7, 30, 60, 120, 700])


def prompter(folder, template):
    return Prompter(open_source(str(save_tokenizer(folder, template)), "", Settings()))


@pytest.fixture(scope="module", params=TEMPLATES)
def each_template(request, tmp_path_factory):
    return prompter(tmp_path_factory.mktemp("tokenizer"), TEMPLATES[request.param])


@settings(max_examples=150)
@given(
    words,
    words,
    st.lists(st.tuples(st.booleans(), words), max_size=5),
    words,
    st.lists(words, max_size=3),
    st.integers(96, 400),
    st.booleans(),
)
def test_the_prompt_holds_the_start_of_the_persona_and_the_users_last_message(
    each_template, memory, scene, earlier, asked, answers, limit, by_message
):
    turns = [("user" if from_user else "Bot", "two " * size) for from_user, size in earlier]
    turns += [("user", question := "one " * asked + "Q?"), *(("Bot", "five " * size + "A!") for size in answers)]
    history = [{"sender": sender, "message": text} for sender, text in turns]
    conversation = Conversation(memory="P:" + " cold" * memory, prompt="storm " * scene, chat_history=history)
    formatter = None if each_template.has_chat_template else {"truncate_by_message": by_message}
    prompt = each_template.prompt(
        conversation, with_defaults(parse_spec({"formatter": formatter})[0], each_template.has_chat_template)[1], limit
    )

    assert len(prompt.token_ids) <= limit and "P:" in prompt.text and "Q?" in prompt.text
    assert asked > 2 or question in prompt.text
    assert not answers or prompt.text.rindex("!") > prompt.text.index("Q?")
    assert prompt.text.count(" cold") * len(each_template.tokenizer.encode(" cold")) <= limit * 0.75
    is_whole = all(text.strip() in prompt.text for text in (conversation.memory, conversation.prompt)) and all(
        prompt.text.count(word) == sum(text.count(word) for _, text in turns) for word in ("one", "two", "five", "A!")
    )
    assert is_whole or prompt.dropped


def test_what_was_dropped_is_counted(tmp_path):
    history = [{"sender": "user", "message": text} for text in ("one " * 100, "two " * 100, "three")]
    ours = prompter(tmp_path, CHATML)
    dropped = ours.prompt(Conversation(memory="A guide.", chat_history=history), None, 64).dropped
    assert (dropped.turns, dropped.history_characters, dropped.memory_characters) == (2, 800, 0)
    assert ours.prompt(Conversation(memory="A guide.", chat_history=history), None, 1024).dropped is None


@pytest.mark.parametrize(
    ("field", "template", "problem"),
    [
        ("user_template", "{user_name}:\n", "lacks {message}"),
        ("user_template", "", "lacks {message}"),
        ("user_template", "{{message}}", "lacks {message}"),
        ("user_template", "{user_name}: { message }\n", "write {message}"),
        ("user_template", "{user name}: {message}\n", "write {user_name}"),
        ("bot_template", "{bot_name}:\n", "lacks {message}"),
        ("memory_template", "You are {bot_name}.\n", "lacks {memory}"),
        ("user_template", "{message}" * 65, "over 64 placeholders"),
    ],
)
def test_a_formatter_that_would_lose_the_user_or_the_persona_is_refused(field, template, problem):
    [fault] = spec_faults(parse_spec({"formatter": {field: template}})[0], Settings())
    assert fault.field == f"formatter.{field}" and problem in fault.description


@pytest.mark.parametrize(
    ("template", "problem"),
    [
        ("{% for m in messages %}{{ m.text }}{% endfor %}[model]", "leaves out the user's message"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "loops over"),
        ("{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(40) }}", "loops over"),
        ("{% for a in range(99999) %}{{ range(99999) | sum }}{% endfor %}", "loops over"),
        ("{% set n = namespace(s='x') %}{% for a in range(40) %}{% set n.s = n.s ~ n.s %}{% endfor %}", "too large"),
        ("{{ 'a'.ljust(2000000000) }}", "too large"),
        ("{{ 'a' * 10**10 }}", "too large"),
        ("{{ 9 ** (9 ** 9) }}", "too large"),
    ],
)
def test_a_chat_template_that_ignores_the_user_or_would_never_end_is_refused(tmp_path, template, problem, monkeypatch):
    monkeypatch.setattr(sandbox, "MAX_STEPS", 150_000)
    with pytest.raises(BadInput, match=problem):
        prompter(tmp_path, template).prompt(Conversation(chat_history=[{"sender": "user", "message": "Hi"}]), None, 64)


@pytest.mark.parametrize(
    ("turn", "formatter", "word"),
    [
        ("<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n", None, "<|im_end|>"),
        ("{{ m.role }}: {{ m.content }}</s>", None, ""),
        ("### {{ m.role }}:\n{{ m.content }}\n\n", None, "\n### user:"),
        ("{{ m.content }}", {"bot_template": "<|im_start|>{bot_name}: {message}<|im_end|>\n"}, "<|im_end|>"),
        ("{{ m.content }}", {}, ""),
    ],
)
def test_a_turn_ends_where_its_template_ends_one(tmp_path, turn, formatter, word):
    ours = prompter(tmp_path, "{% for m in messages %}" + turn + "{% endfor %}")
    assert ours.turn_end(with_defaults(parse_spec({"formatter": formatter})[0], True)[1]) == word


def test_a_later_system_message_keeps_its_place_though_the_template_would_move_it_to_the_top(tmp_path):
    template = (
        "{% for m in messages if m.role == 'system' %}{{ m.content }}{% endfor %}"
        "{% for m in messages if m.role != 'system' %}[{{ m.role }}]{{ m.content }}{% endfor %}"
    )
    roles = ("system", "user", "assistant", "system", "user")
    chat = Messages(messages=[{"role": role, "content": str(at)} for at, role in enumerate(roles)])
    assert prompter(tmp_path, template).from_messages(chat, None, 99).text == "0[user]1[assistant]2[user]3\n\n4"
