"""The text deltas that a client receives while a reply is generated."""

import random
from types import SimpleNamespace

import pytest
import torch
from tokenizers.decoders import ByteFallback

from greenroom.engine.detokenizer import Detokenizer
from greenroom.engine.request import Request, SamplingParams
from tests.support.engines import ScriptedRunner, run_together

PIECES = [b"</s>", b"<|eot|>", b"Hi", b" Yo", b"u:", b" there", b"\n", b".", b"\xf0\x9f", b"\x99", b"\x82 Y", b"ou"]
TOKENIZER = SimpleNamespace(
    control_ids={"</s>": 0, "<|eot|>": 1},
    end_ids={0},
    decode=lambda ids, keep: b"".join(PIECES[i] for i in ids if keep or i > 1).decode(errors="replace"),
)


def stream(script, words=(), replies=1):
    deltas, params = [], SamplingParams(len(script), replies, temperature=0, stopping_words=words)
    model = ScriptedRunner(lambda step: torch.eye(len(PIECES))[script[step]])
    return run_together(model, Request([7], params, TOKENIZER, deltas.extend))[0], deltas


@pytest.mark.parametrize(
    ("script", "words", "pieces", "stopped"),
    [
        pytest.param([2, 5, 0, 2], (), ["Hi", " there", ""], True, id="an end token"),
        pytest.param([2, 3, 4, 2], ("You:",), ["Hi", " ", ""], True, id="a stop string across tokens never leaks"),
        pytest.param([2, 3, 0, 2], ("You:",), ["Hi", " ", "Yo"], True, id="held text comes at the end token"),
        pytest.param([2, 3], ("You:",), ["Hi", " Yo"], False, id="and at the length limit"),
        pytest.param([3, 7, 7], ("You:",), [" ", "Yo.", "."], False, id="and when it was no stop string"),
        pytest.param([2, 1, 2, 2], ("<|eot|>",), ["Hi", ""], True, id="a special token as a stop word"),
        pytest.param([2, 1, 6, 2], ("<|eot|>\n",), ["Hi", ""], True, id="a stop word that holds one"),
        pytest.param([2, 1, 5], ("\n",), ["Hi", " there"], False, id="other special tokens are left out"),
        pytest.param([2, 5, 2, 2], ("here", "th"), ["Hi", " "], True, id="the earliest of two stop words"),
        pytest.param([8, 9, 10, 7], (), ["🙂 Y", "."], False, id="a character across three tokens"),
        pytest.param([2, 8, 9, 10, 7], ("🙂",), ["Hi", ""], True, id="such a character as a stop word"),
    ],
)
def test_deltas_hold_back_stop_strings_and_partial_characters(script, words, pieces, stopped):
    replies, deltas = stream(script, words, replies=2)
    assert [(reply.text, reply.stopped) for reply in replies] == [("".join(pieces), stopped)] * 2
    for index in range(2):
        of_sequence = [item for item in deltas if item.sequence == index]
        assert [item.text for item in of_sequence] == pieces
        assert [item.stopped for item in of_sequence] == [None] * (len(pieces) - 1) + [stopped]


def test_the_pieces_add_up_to_the_decoded_text_before_its_first_stop():
    draw = random.Random(0)
    for _ in range(200):
        script = [draw.randrange(2, len(PIECES)) for _ in range(draw.randint(1, 12))]
        words = tuple(draw.sample(["You:", "u:\n", "🙂 You", "e.H", "..."], 2))
        [reply], deltas = stream(script, words)
        whole = TOKENIZER.decode(reply.token_ids, False)
        expected = whole[: min((whole.find(word) for word in words if word in whole), default=None)]
        assert "".join(item.text for item in deltas) == reply.text == expected, (script, words)


def test_a_prompt_that_ends_in_byte_tokens_does_not_spoil_what_follows():
    def decode(ids):  # as SentencePiece's byte fallback does: one bad byte, and the whole run is unreadable
        return ByteFallback().decode([f"<0x{byte:02X}>" for byte in ids])

    detokenizer = Detokenizer(decode, (), context="😀\n".encode()[-4:])
    for byte in "\n鬱".encode():
        detokenizer.add(byte)
    assert detokenizer.text == "\n鬱"
