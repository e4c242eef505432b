import json
import tracemalloc

import pytest
import torch
from safetensors.torch import save_file

from greenroom.core.errors import BadInput, WrongState
from greenroom.kernels import reference
from greenroom.kernels.gptq import gptq
from greenroom.kernels.scheme import INT4, Scheme
from greenroom.quantizer import calibration
from tests.support.models import save_model, tensors

CHAT = {"chat_history": [{"sender": "user", "message": "Is it always this cold here in the winter?"}]}


@pytest.mark.parametrize(("width", "inner", "group"), [(128, 256, 128), (576, 1536, 64), (960, 2560, 64), (64, 72, 8)])
def test_the_group_is_the_largest_that_fits(quantize, tmp_path, width, inner, group):
    shape = {"hidden_size": width, "intermediate_size": inner, "head_dim": 32, "num_hidden_layers": 1}
    quantize(save_model(tmp_path / "source", **shape), "q4")
    assert (quantize.receipt.profile, quantize.receipt.group_size) == ("int4", group)


def test_a_width_that_no_group_fits_points_to_int8(quantize, tmp_path):
    with pytest.raises(BadInput, match="use --profile int8"):
        quantize(save_model(tmp_path / "source", intermediate_size=100), "int4")


def test_gptq_beats_rounding_where_inputs_are_correlated_and_equals_it_where_they_are_not():
    torch.manual_seed(0)
    weight, scheme = torch.randn(48, 320), Scheme(INT4, 64)
    plain, scales = reference.quantize(weight, scheme)
    inputs = torch.randn(2000, 40) @ torch.randn(40, 320) + torch.randn(2000, 320)

    def error(codes):
        return (reference.linear(inputs, codes, scales, scheme) - inputs @ weight.T).norm()

    assert error(gptq(weight, scales, inputs, scheme)) < 0.6 * error(plain)
    assert torch.equal(gptq(weight, scales, torch.eye(320), scheme), plain)


def test_calibration_reads_the_users_conversations_and_resumes(quantize, tiny, tmp_path, monkeypatch):
    (path := tmp_path / "chats.jsonl").write_text(f"{json.dumps(CHAT)}\r\n\r\n" * 2, "utf-8-sig")
    expected, solved = tensors(quantize(tiny, "int4-gptq", "whole", calibration=str(path))), []
    default = tensors(quantize(tiny, "int4-gptq", "default"))
    assert any(not torch.equal(default[name], expected[name]) for name in default)

    def interrupt(activity, layer, layers):
        if layer == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(calibration, "gptq", lambda *arguments: solved.append(1) or gptq(*arguments))
    with pytest.raises(KeyboardInterrupt):
        quantize(tiny, "int4-gptq", report=interrupt, calibration=str(path))
    torch.testing.assert_close(tensors(quantize(tiny, "int4-gptq", calibration=str(path))), expected, atol=0, rtol=0)
    assert len(solved) == 2 * 4  # layers, and fused matmuls in each


def test_bad_lines_of_a_calibration_file_are_named(quantize, tiny, tmp_path):
    rows = [CHAT, {"chat_histroy": []}, {"chat_history": [{"sender": "user"}]}]
    (path := tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(BadInput, match=r"line 2: .*did you mean chat_history.*\n.*line 3: .*message.*required"):
        quantize(tiny, "int4-gptq", calibration=str(path))


def test_auto_takes_the_smallest_profile_within_the_limit(quantize, tiny):
    def auto(limit):
        out = quantize(tiny, "auto", f"out{limit}", measure=True, max_kl=limit)
        assert json.loads((out / "receipt.json").read_text())["profile"] == quantize.receipt.profile
        assert sum(tensor.nbytes for tensor in tensors(out).values()) == quantize.receipt.bytes_out
        return quantize.receipt.profile

    assert [auto(limit) for limit in (10, 0.002, 0)] == ["int4", "int8", "none"]
    with pytest.raises(WrongState, match=r"int4 has a KL of .* over the limit of 0\.002"):
        quantize(tiny, "int4", measure=True, max_kl=0.002)


def test_the_worst_layer_is_the_one_with_outliers(quantize, tmp_path):
    folder = save_model(tmp_path / "source")
    weights = {name: tensor.clone() for name, tensor in tensors(folder).items()}
    weights["model.layers.1.mlp.down_proj.weight"][:, 0] = 1
    save_file(weights, folder / "model.safetensors")
    quantize(folder, measure=True)
    assert quantize.receipt.worst_layers[0].name == "model.layers.1.mlp.down_proj"


@pytest.mark.parametrize("measure", [False, True])
def test_memory_does_not_grow_with_the_layers(quantize, tmp_path, measure):
    def peak(layers):
        folder = save_model(tmp_path / f"source{layers}", intermediate_size=2048, num_hidden_layers=layers)
        quantize(folder, "fp8", f"warm{layers}", measure=measure)
        tracemalloc.start()  # sees NumPy's arrays, through which every weight is read
        try:
            quantize(folder, "fp8", f"out{layers}", measure=measure)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    shallow = peak(2)
    assert peak(20) - shallow < 0.25 * quantize.receipt.bytes_in
