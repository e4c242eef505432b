import pytest

from greenroom.core.io.proto_json import fill, to_document
from greenroom.v1.gateway_pb2 import ChatRequest, ResubmitSubmissionRequest
from greenroom.v1.generation_pb2 import GenerationParams
from greenroom.v1.submission_pb2 import Submission


@pytest.mark.parametrize("strict", [False, True])
def test_what_is_written_reads_back_the_same(strict):
    record = Submission(
        status=Submission.STATUS_DEPLOYED,
        model_num_parameters=2**40,
        gpu_counts={"H100": 2},
        create_time={"seconds": 1},
        stages=[{"name": "store"}],
    )
    assert fill(copy := Submission(), to_document(record), strict=strict) == [] and copy == record


def test_a_file_may_have_capitals_and_quoted_numbers_and_a_request_may_not():
    document = {"Top_K": 3, "top_p": "1e-1"}
    assert fill(params := GenerationParams(), document) == [] and (params.top_k, params.top_p) == (3, 0.1)
    assert [fault.field for fault in fill(GenerationParams(), document, strict=True)] == ["Top_K", "top_p"]


def test_a_request_may_be_in_protobufs_json():
    assert fill(chat := ChatRequest(), {"conversation": {"botName": "Mira"}, "seed": "7"}, strict=True) == []
    assert (chat.conversation.bot_name, chat.seed) == ("Mira", 7)
    for mask in ("generation_params.top_k", "generationParams.topK"):
        assert fill(request := ResubmitSubmissionRequest(), {"updateMask": mask}, strict=True) == []
        assert request.update_mask.paths == ["generation_params.top_k"]


@pytest.mark.parametrize(
    ("document", "problem"),
    [
        ({"status": "asleep"}, "must be one of pending"),
        ({"status": 1}, "must be one of pending"),
        ({"gpu_counts": {"H100": True}}, "each a whole number"),
        ({"stages": {}}, "must be a list"),
        ({"create_time": "today"}, "must be a time"),
    ],
)
def test_a_value_of_the_wrong_kind_is_told_what_is_expected(document, problem):
    [fault] = fill(Submission(), document, strict=True)
    assert problem in fault.description
