import pytest

from greenroom.client.evaluation_requests import build_request
from greenroom.client.variants import parse_grid
from greenroom.core.errors import BadInput

DEFAULTS = dict.fromkeys(("suite", "limit", "vary", "spec")) | {"judge": "", "samples": 1, "seed": 0}


def request_of(candidates, baseline=None, **arguments):
    return build_request(candidates, baseline, is_remote=False, **DEFAULTS | arguments)


def test_a_grid_has_every_combination():
    grid = parse_grid({"temperature": [0.5, 0], "seed": [1, 2]})
    assert [(v.spec.generation_params.temperature, v.seed) for v in grid] == [(0.5, 1), (0.5, 2), (0, 1), (0, 2)]
    assert {path for variant in grid for path in variant.update_mask.paths} == {"generation_params.temperature"}


def test_a_formatter_is_a_mapping_null_or_a_file_and_replaces_the_whole_one(tmp_path):
    (tmp_path / "f.yaml").write_text('user_template: "F {message}"')
    grid = parse_grid({"formatter": [{"user_template": "M {message}"}, None, str(tmp_path / "f.yaml")]})
    assert [variant.spec.formatter.user_template for variant in grid] == ["M {message}", "", "F {message}"]
    assert not grid[1].spec.HasField("formatter") and all(v.update_mask.paths == ["formatter"] for v in grid)


def test_a_grid_that_is_too_large_is_refused_before_it_is_built():
    with pytest.raises(BadInput, match="1,000,000,000,000 variants, and the limit is 64"):
        parse_grid({"seed": range(10**6), "top_k": range(10**6)})


def test_folders_become_absolute_and_ids_and_aliases_stay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "local_v1").mkdir()
    (tmp_path / "production").touch()
    request = request_of(["local_v1", "chat_v2", "acme/chat"], "production")
    assert [each.model for each in request.candidates] == [str(tmp_path.resolve() / "local_v1"), "chat_v2", "acme/chat"]
    assert request.baseline.model == "production"


def test_one_candidate_needs_no_list_and_scenes_need_no_file():
    request = request_of("chat_v2", suite=[{"lines": ["Hi"]}])
    assert [each.model for each in request.candidates] == ["chat_v2"] and request.scenes[0].lines[0].say == "Hi"


def test_all_faults_are_raised_together():
    vary = {"temperature": [-1], "top_k": 3, "formatter": ["missing.yaml"], "seed": ["x"]}
    with pytest.raises(BadInput) as raised:
        request_of(["./gone"], "./lost", vary=vary, suite=[{"lines": []}], samples=99, limit=2**40, spec={"x": 1})
    assert {fault.field for fault in raised.value.faults} == {
        *("candidates", "baseline", "suite[0].lines", "samples", "limit", "x"),
        *("vary.generation_params.temperature", "vary.top_k", "vary.formatter", "vary.seed"),
    }
