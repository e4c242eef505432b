"""Compares each implementation with the reference: Numba, Triton under the interpreter, and Triton on a GPU."""

import random

import pytest
import torch

from greenroom.kernels import reference
from greenroom.kernels.cpu import dequantize, floats, linear, quantize
from greenroom.kernels.scheme import FP8, INT4, INT8, Scheme
from tests.support.kernels import drive, interpreted, needs_gpu, needs_triton

KINDS = {torch.bfloat16: "BF16", torch.float16: "F16", torch.float32: "F32"}
SCHEMES = [Scheme(INT8), Scheme(FP8), Scheme(INT4, 8), Scheme(INT4, 64), Scheme(INT4, 128), Scheme(INT4, 32, False)]


def shapes(scheme):
    draw, unit = random.Random(str(scheme)), scheme.group or 1
    return [
        (1, unit),
        (2, 1027 // unit * unit),
        *((draw.randint(2, 40), unit * draw.randint(1, 300 // unit)) for _ in "ab"),
    ]


def hard_weights(scheme, dtype):
    torch.manual_seed(0)
    yield from (torch.randn(shape).to(dtype) for shape in shapes(scheme))
    info, rows = torch.finfo(dtype), torch.randn(10, 256)
    rows[0] = 0
    rows[1] = torch.arange(-128, 128) + 0.5  # for int8 a scale of 1, and a tie at every code
    rows[2] = (torch.arange(256) % 8 + 0.5) * (-1) ** (torch.arange(256) // 8)  # the same for int4
    e4m3 = torch.arange(127, dtype=torch.uint8).view(torch.float8_e4m3fn).float()
    rows[3, :253] = torch.cat([e4m3, -(e4m3[1:] + e4m3[:-1]) / 2])  # and for FP8
    rows[4] *= info.tiny  # subnormal scales
    rows[5] *= info.tiny * info.eps  # scales that round to zero
    rows[6, 7] = info.max
    rows[7, 9] = -1000
    rows[8] = -rows[8].abs()
    yield rows.to(dtype)
    yield (torch.randn(13, 128) * torch.logspace(-8, 4, 13)[:, None]).to(dtype)


def quantized(scheme):
    torch.manual_seed(1)
    for shape in shapes(scheme):
        codes, scales = reference.quantize(torch.randn(shape) ** 5, scheme)  # heavy tails reach FP8's subnormals
        yield codes, scales, shape[1]


def quantize_on_cpu(weight, scheme):
    kind = KINDS[weight.dtype]
    codes, scales = quantize.quantize(weight.view(torch.uint8).numpy().view(floats.FORMATS[kind].bits), kind, scheme)
    return torch.from_numpy(codes), torch.from_numpy(scales).view(weight.dtype)


ON_CPU = {
    "quantize": quantize_on_cpu,
    "dequantize": lambda c, s, scheme, k, _: torch.from_numpy(dequantize.dequantize(c.numpy(), s.numpy(), scheme, k)),
    "linear": lambda x, c, s, scheme: torch.from_numpy(linear.linear(x.float().numpy(), c.numpy(), s.numpy(), scheme)),
}


def moved(value, device):
    if type(value) is tuple:
        return tuple(moved(item, device) for item in value)
    return value.to(device) if isinstance(value, torch.Tensor) else value


@pytest.fixture(params=["cpu", pytest.param("interpreter", marks=needs_triton), pytest.param("gpu", marks=needs_gpu)])
def run(request, tmp_path):
    """Runs an operation on each tuple of arguments, and pairs them with the results."""

    def results(operation, calls):
        if request.param == "cpu":
            return [ON_CPU[operation](*call) for call in calls]
        if request.param == "gpu":
            from tests.support.triton_driver import OPERATIONS

            return [moved(OPERATIONS[operation](*moved(call, "cuda")), "cpu") for call in calls]
        return interpreted(operation, calls, tmp_path)

    return lambda operation, calls: list(zip(calls, results(operation, calls), strict=True))


@pytest.mark.parametrize(
    ("scheme", "weights", "codes"),
    [
        (Scheme(INT8), [127.5, -127.5, 0.5, 1.5, -2.5], [255, 0, 128, 130, 126, 0, 0, 0]),
        (Scheme(FP8), [448.0, -1, 2**-9, 17, 0], [0x7E, 0xB8, 0x01, 0x58, 0]),
        (Scheme(INT4, 8, search=False), [7.5, -7.5, 0.5, 1.5, -2.5, 0, 3, -1], [0x0F, 0xA8, 0x86, 0x7B]),
    ],
)
def test_the_reference_gives_the_worked_examples(scheme, weights, codes):
    found, scales = reference.quantize(torch.tensor([weights, [0.0] * len(weights)]), scheme)
    assert (found[0].tolist(), scales.tolist()) == (codes, [[1.0], [torch.finfo(torch.float32).eps]])


def test_the_search_lowers_the_error():
    weight = torch.randn(64, 512, generator=torch.Generator().manual_seed(0))
    plain, searched = (
        (reference.dequantize(*reference.quantize(weight, scheme), scheme, 512) - weight).square().mean()
        for scheme in (Scheme(INT4, 128, search=False), Scheme(INT4, 128))
    )
    assert searched < 0.87 * plain


def test_quantize_equals_the_reference_and_flags_what_is_not_finite(run):
    sound = [(weight, scheme) for scheme in SCHEMES for dtype in KINDS for weight in hard_weights(scheme, dtype)]
    bad = torch.ones(4, 128)
    bad[0, 1], bad[1, 0], bad[2, 127] = torch.nan, torch.inf, -torch.inf
    results = run("quantize", sound + [(bad.to(dtype), scheme) for scheme in SCHEMES for dtype in KINDS])
    for (weight, scheme), (codes, scales) in results[: len(sound)]:
        expected_codes, expected_scales = reference.quantize(weight, scheme)
        assert torch.equal(scales, expected_scales), (scheme, weight.dtype, weight.shape)
        assert torch.equal(codes, expected_codes), (scheme, weight.dtype, weight.shape)
    for _, (_, scales) in results[len(sound) :]:
        assert scales.isfinite().all(1).tolist() == [False, False, False, True]


def test_dequantize_equals_the_reference(run):
    calls = [(codes, scales, s, columns, torch.float32) for s in SCHEMES for codes, scales, columns in quantized(s)]
    for call, weight in run("dequantize", calls):
        assert torch.equal(weight, reference.dequantize(*call[:4])), call[2]


def test_linear_matches_the_reference(run):
    calls = [
        (torch.randn(rows, columns).to(dtype), codes, scales, scheme)
        for scheme in SCHEMES
        for codes, scales, columns in quantized(scheme)
        for rows, dtype in ((1, torch.float32), (19, torch.float16))
    ]
    for (x, *weight), result in run("linear", calls):
        expected = reference.linear(x.float(), *weight)
        assert (result - expected).norm() <= (1e-4 if x.dtype == torch.float32 else 2e-3) * expected.norm(), weight[2]


@needs_triton
@pytest.mark.parametrize("capability", ["80", "89", "90"])
def test_the_triton_kernels_compile_ahead_of_time(capability):
    assert len(set(drive("compile_for", capability, interpret=False).split())) == 5


@needs_gpu
@pytest.mark.parametrize("scheme", [Scheme(INT8), Scheme(INT4, 128)])
def test_the_triton_kernels_reach_past_2_to_the_31_elements(scheme):
    from tests.support.triton_driver import OPERATIONS

    if torch.cuda.mem_get_info()[0] < 8e9:
        pytest.skip("needs 8 GB of GPU memory")
    weight = torch.randn(2**17 + 8, 2**14, dtype=torch.bfloat16, device="cuda")
    codes, scales = OPERATIONS["quantize"](weight, scheme)
    assert torch.equal(codes[-8:].cpu(), reference.quantize(weight[-8:].cpu(), scheme)[0])
    result = OPERATIONS["linear"](weight[:2], codes, scales.float(), scheme)[:, -8:]
    torch.testing.assert_close(result, reference.linear(weight[:2], codes[-8:], scales[-8:], scheme), atol=2, rtol=0.02)
