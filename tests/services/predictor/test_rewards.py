import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from greenroom.core.errors import BadInput
from greenroom.predictor.rewards import RewardModel
from greenroom.stores.open_source import open_source
from greenroom.v1.generation_pb2 import Conversation, Reward
from tests.support.models import save_classifier

CONVERSATION = Conversation(
    bot_name="Mira", memory="A keeper.", chat_history=[{"sender": "user", "message": "Is it cold?"}]
)
REPLIES = [" Yes.", " Come in, and shut the door. " * 4, "", " Yes."]
START = "Mira's Persona: A keeper.\n####\n\nYou: Is it cold?\nMira:"


def load(folder, settings):
    return RewardModel(open_source(str(folder), "", settings), "cpu", settings)


@torch.inference_mode()
def logits_of(folder, texts, **options):
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    tokenizer.truncation_side = "left"
    return torch.cat([model(tokenizer(text, return_tensors="pt", **options).input_ids).logits for text in texts])


@pytest.mark.parametrize("model_type", ["gpt2", "bert"])
@torch.inference_mode()
def test_a_reward_is_the_classifiers_output_whatever_else_is_scored(model_type, tmp_path, settings):
    model = load(folder := save_classifier(tmp_path / "reward", model_type), settings)
    batched = model.scores(Reward(), CONVERSATION, REPLIES)
    assert batched == [model.scores(Reward(), CONVERSATION, [reply])[0] for reply in REPLIES] and len(set(batched)) == 3
    assert batched == pytest.approx(logits_of(folder, [START + reply for reply in REPLIES])[:, 0].tolist(), abs=1e-5)

    custom = Reward(formatter={"user_template": "Q {message}", "response_template": " A"}, max_input_tokens=12)
    expected = logits_of(folder, ["A keeper. Q Is it cold? A" + REPLIES[0]], truncation=True, max_length=12)
    custom.formatter.memory_template, custom.formatter.prompt_template = "{memory} ", ""
    assert model.scores(custom, CONVERSATION, REPLIES[:1]) == pytest.approx(expected[0].tolist(), abs=1e-5)


@torch.inference_mode()
def test_a_chat_template_is_used_and_a_label_gives_its_log_odds(tmp_path, settings):
    folder = save_classifier(tmp_path / "reward", "llama", labels=["bad", "good", "dull"], chat=True)
    roles = {"system": "A keeper.", "user": "Is it cold?", "assistant": "Yes."}
    messages = [{"role": role, "content": content} for role, content in roles.items()]
    text = AutoTokenizer.from_pretrained(folder).apply_chat_template(messages, tokenize=False)
    odds, model = logits_of(folder, [text]).softmax(-1).logit()[0].tolist(), load(folder, settings)
    found = [model.scores(Reward(label=label), CONVERSATION, [" Yes."])[0] for label in ("bad", "good", "")]
    assert found == pytest.approx(odds, abs=1e-4)
    with pytest.raises(BadInput, match="use bad, good, dull"):
        model.scores(Reward(label="great"), CONVERSATION, [""])


def test_a_model_that_is_not_a_classifier_is_refused(tiny, settings):
    with pytest.raises(BadInput, match=r"reward_model: .* not a sequence classifier"):
        load(tiny, settings)
