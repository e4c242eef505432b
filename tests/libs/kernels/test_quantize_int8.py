import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from greenroom.kernels import floats, quantize_int8_cpu, reference

ROOT = Path(__file__).parents[3]
KINDS = {torch.bfloat16: "BF16", torch.float16: "F16", torch.float32: "F32"}
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton has no wheel here")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def hard_cases():
    torch.manual_seed(0)
    for dtype in KINDS:
        info = torch.finfo(dtype)
        for shape in ((1, 1), (3, 7), (5, 576), (2, 4099)):
            yield torch.randn(shape).to(dtype)
        rows = torch.randn(8, 258)
        rows[0] = 0
        rows[1] = torch.arange(-129, 129).clamp(-128, 127) + 0.5  # a scale of 1, and a tie at every code
        rows[2] *= info.tiny  # a subnormal scale
        rows[3] *= info.tiny * info.eps * 4  # a scale that rounds to zero
        rows[4, 7] = info.max
        rows[5, 9] = -1000
        rows[6] = -rows[6].abs()
        yield rows.to(dtype)
        yield (torch.randn(40, 33) * torch.logspace(-8, 4, 40)[:, None]).to(dtype)


def spoiled_cases():
    for dtype in KINDS:
        yield torch.tensor([[1, torch.nan, 2], [torch.inf, 0, 0], [0, 0, -torch.inf], [1, 2, 3]]).to(dtype)


def on_cpu(weight):
    kind = KINDS[weight.dtype]
    packed, scale = quantize_int8_cpu.quantize_int8(
        weight.view(torch.uint8).numpy().view(floats.FORMATS[kind].bits), kind
    )
    return torch.from_numpy(packed), torch.from_numpy(scale.copy()).view(weight.dtype)


def drive(*arguments, interpret):
    variables = os.environ | {"PYTHONPATH": str(ROOT / "libs"), "TRITON_INTERPRET": str(int(interpret))}
    command = [sys.executable, ROOT / "tests/support/triton_driver.py", *arguments]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(params=["cpu", pytest.param("interpreter", marks=needs_triton), pytest.param("gpu", marks=needs_gpu)])
def quantize_all(request, tmp_path):
    def run(weights):
        if request.param == "cpu":
            return [on_cpu(weight) for weight in weights]
        if request.param == "gpu":
            from greenroom.kernels.quantize_int8_triton import quantize_int8

            return [[part.cpu() for part in quantize_int8(weight.cuda())] for weight in weights]
        torch.save(weights, tmp_path / "in")
        drive("interpret", tmp_path / "in", tmp_path / "out", interpret=True)
        return torch.load(tmp_path / "out")

    return run


def test_the_reference_gives_the_worked_example():
    packed, scale = reference.quantize_int8(torch.tensor([[127.5, -127.5, 0.5, 1.5, -2.5], [0, 0, 0, 0, 0]]))
    assert scale.tolist() == [[1.0], [torch.finfo(torch.float32).eps]]
    assert reference.unpack_int8(packed, 5).tolist() == [[127, -128, 0, 2, -2], [0] * 5]
    assert packed[0, 0] & 0xFFFFFF == 255 + (0 << 8) + (128 << 16)  # the first code in the lowest bits


def test_the_kernel_equals_the_reference_and_flags_rows_that_are_not_finite(quantize_all):
    sound, spoiled = list(hard_cases()), list(spoiled_cases())
    results = quantize_all(sound + spoiled)
    for weight, (packed, scale) in zip(sound, results, strict=False):
        expected_packed, expected_scale = reference.quantize_int8(weight)
        assert torch.equal(scale, expected_scale), (weight.dtype, weight.shape)
        assert torch.equal(packed, expected_packed), (weight.dtype, weight.shape)
    for _, scale in results[len(sound) :]:
        assert scale.isfinite().flatten().tolist() == [False, False, False, True]


@needs_triton
@pytest.mark.parametrize("capability", ["80", "89", "90"])
def test_the_triton_kernel_compiles_ahead_of_time(capability):
    assert len(drive("compile_for", capability, interpret=False).splitlines()) == 6


@needs_gpu
def test_the_triton_kernel_reaches_past_2_to_the_31_elements():
    from greenroom.kernels.quantize_int8_triton import quantize_int8

    if torch.cuda.mem_get_info()[0] < 8e9:
        pytest.skip("needs 8 GB of GPU memory")
    weight = torch.randn(2**17 + 8, 2**14, dtype=torch.bfloat16, device="cuda")
    assert torch.equal(quantize_int8(weight)[0][-8:].cpu(), reference.quantize_int8(weight[-8:].cpu())[0])
