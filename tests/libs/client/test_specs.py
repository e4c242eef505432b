import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from greenroom.client.specs import parse_spec, with_changes
from greenroom.core.errors import BadInput
from greenroom.core.io.parsing import MAX_DOCUMENT_BYTES, read_document
from greenroom.core.io.proto_json import to_document
from greenroom.v1.submission_pb2 import Spec, Stage, Submission

YAML = 'Profile: none\n\ngeneration_params:\n  min_p: 1e-2\n  stopping_words: ["\\n", "é"]\n'
JSON = json.dumps({"profile": "none", "generation_params": {"min_p": 0.01, "stopping_words": ["\n", "é"]}}, indent="\t")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("name", "text"), [("spec.yaml", YAML), ("spec.JSON", JSON)])
def test_files_read_alike_however_they_were_saved(tmp_path, name, text, encoding):
    (tmp_path / name).write_text(text, encoding, newline="\r\n")
    spec, faults = parse_spec(read_document(tmp_path / name))
    params = spec.generation_params
    assert (faults, spec.profile, params.min_p, list(params.stopping_words)) == ([], "none", 0.01, ["\n", "é"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a: [", "cannot parse"),
        (b"\xff\xfd", "cannot parse"),
        (b"[" * 9999, "nested"),
        (None, "over the limit"),
        (b"a: 1\nA: 2", "2 times"),
    ],
    ids=["syntax", "bytes", "depth", "size", "repeat"],
)
def test_unreadable_files_say_why(tmp_path, content, message):
    (tmp_path / "spec.yaml").write_bytes(content or b" " * (MAX_DOCUMENT_BYTES + 1))
    with pytest.raises(BadInput, match=message):
        read_document(tmp_path / "spec.yaml")


def test_every_fault_is_reported_and_the_rest_is_kept():
    params = {"temprature": 1, "best_of": 2.5, "top_k": True, "stopping_words": "\n", "top_p": 0.5}
    spec, faults = parse_spec({"generation_params": params, "formatter": {"bot_template": {"message": None}}})
    assert list(map(str, faults)) == [
        "generation_params.temprature: unknown key; did you mean temperature?",
        "generation_params.best_of: must be a whole number below 2^31, not 2.5",
        "generation_params.top_k: must be a whole number below 2^31, not True",
        "generation_params.stopping_words: must be a list of strings, not '\\n'",
        "formatter.bot_template: must be text (put it in quotes), not {'message': None}",
    ]
    assert spec.generation_params.top_p == 0.5


def test_set_reads_each_value_by_its_fields_type():
    assignments = [
        "generation_params.best_of=4",
        r'generation_params.stopping_words=["\n", "You:"]',
        r"formatter.bot_template={bot_name}: {message}\n",
        "formatter.prompt_template=",
        "model_name=1.10",
        "profile=none",
    ]
    assert with_changes({"generation_params": {"BEST_OF": 8, "top_k": 3}}, assignments) == {
        "generation_params": {"top_k": 3, "best_of": 4, "stopping_words": ["\n", "You:"]},
        "formatter": {"bot_template": "{bot_name}: {message}\n", "prompt_template": ""},
        "model_name": "1.10",
        "profile": "none",
    }


KEYS = st.sampled_from([*Spec.DESCRIPTOR.fields_by_name, "top_k", "top_p", "stopping_words", "bot_template", 1])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5)


@given(st.recursive(SCALARS, lambda values: st.lists(values) | st.dictionaries(KEYS, values)))
def test_any_document_gives_a_spec_or_faults(document):
    spec, faults = parse_spec(document)
    assert isinstance(spec, Spec) and (faults or document is None or isinstance(document, dict))


@pytest.mark.parametrize("path", ["absent.jsonl", "", "a\0b", "~no-such-user/texts.jsonl"])
def test_a_calibration_file_that_cannot_be_read_is_one_fault_among_the_others(path):
    _, faults = parse_spec({"calibration": path, "generation_params": {"top_k": "many"}})
    assert [fault.field for fault in faults] == ["calibration", "generation_params.top_k"]


def test_documents_have_numbers_words_and_nulls():
    record = Submission(model_num_parameters=2**40, status=Submission.STATUS_TORNDOWN, stages=[Stage(name="store")])
    document = to_document(record)
    assert (document["model_num_parameters"], document["status"], document["gpu_counts"]) == (2**40, "torndown", {})
    assert document["celo_rating"] is document["error"] is document["stages"][0]["seconds"] is None
