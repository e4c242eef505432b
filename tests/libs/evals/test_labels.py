import pytest

from greenroom.evals.labels import Named, labels, training_steps
from greenroom.v1.submission_pb2 import Submission


def named(name, seed=0, repo="", formatter=None, **params):
    return Named(
        name,
        Submission(model_repo=repo or name, generation_params={"temperature": 1} | params, formatter=formatter),
        seed,
    )


@pytest.mark.parametrize(
    ("candidates", "expected"),
    [
        ([named("/runs/checkpoint-20"), named("/runs/checkpoint-100")], ["checkpoint-20", "checkpoint-100"]),
        ([named("/a/dpo/final"), named("/a/sft/final")], ["dpo/final", "sft/final"]),
        ([named("https://example.com/v1#big"), named("ab" * 32)], ["big", "abababababab"]),
        ([named("production", temperature=0.7)], ["temperature=0.7"]),
        ([named("/folder", repo="production", top_k=5)], ["top_k=5"]),
        ([named("production", seed=1)], ["seed=1"]),
        ([named("m", top_k=1), named("m", top_k=2), named("n")], ["m top_k=1", "m top_k=2", "n"]),
        ([named("m", formatter={"user_template": "{message}"}), named("m")], ["formatter=#1", "formatter=default"]),
        ([named("production")], ["production (2)"]),
    ],
)
def test_candidates_are_labelled_by_what_differs(candidates, expected):
    assert labels([named("production"), *candidates], has_baseline=True) == ["production", *expected]


@pytest.mark.parametrize(
    ("names", "steps"),
    [
        (["/run/checkpoint-100", "/run/checkpoint-20/"], [100, 20]),
        (["/a/checkpoint-1", "/b/checkpoint-2"], [None, None]),
        (["model_v1", "model_v2"], [None, None]),
        (["/run/checkpoint-1"], [None]),
    ],
)
def test_only_checkpoints_of_one_run_have_steps(names, steps):
    assert training_steps([*map(named, names)]) == steps
