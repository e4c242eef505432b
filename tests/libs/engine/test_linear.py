import pytest
import torch

from greenroom.engine import linear
from greenroom.kernels import reference
from greenroom.kernels.cpu import linear_int8
from greenroom.kernels.scheme import INT8, Scheme


@pytest.fixture(params=["integer products", "portable"], autouse=True)
def cpu(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setattr(linear_int8, "is_supported", lambda: False)
    elif not linear_int8.is_supported():
        pytest.skip("this CPU has no integer dot products")


def outputs_of(weight, x):
    codes, scales = reference.quantize(weight, scheme := Scheme(INT8))
    matmul = linear.on_tensors(linear.quantized(linear.QuantizedWeight(codes, scales, scheme, x.shape[1])))
    return matmul(x), reference.linear(x, codes, scales, scheme)


@pytest.mark.parametrize(("rows", "columns", "outputs"), [(1, 64, 8), (8, 576, 960), (100, 577, 33), (3, 5, 9)])
def test_outliers_cost_the_other_inputs_no_precision(rows, columns, outputs):
    torch.manual_seed(rows)
    weight, x = torch.randn(outputs, columns), torch.randn(rows, columns)
    if columns > 100:
        x[:, 3], weight[:, 3] = 300, 0  # an outlier with zero weights can only add rounding error
        x[:, 4] *= 50
    found, expected = outputs_of(weight, x)
    assert (found - expected).norm() < 0.035 * expected.norm()


def test_zero_rows_give_zero_and_nan_is_not_hidden():
    x = torch.zeros(2, 64)
    x[1, 5] = torch.nan
    found, _ = outputs_of(torch.ones(8, 64), x)
    assert found[0].eq(0).all() and found[1].isnan().all()


def test_a_row_does_not_depend_on_the_batch_and_a_huge_input_does_not_overflow():
    torch.manual_seed(0)
    weight, x = torch.randn(40, 8192), torch.randn(20, 8192)
    x[3, 77], x[4] = 1e6, 1
    found, expected = outputs_of(weight, x)
    assert ((found - expected).norm(dim=1) < 0.02 * expected.norm(dim=1)).all()
    torch.testing.assert_close(outputs_of(weight, x[9:12])[0], found[9:12], atol=1e-3, rtol=0)


@pytest.mark.parametrize("exact", [False, True])
def test_a_large_mean_row_in_the_lm_head_costs_no_precision(exact):
    torch.manual_seed(0)
    weight, x = (torch.randn(5000, 64) + 20 * torch.randn(64)).bfloat16(), torch.randn(3, 64) / 8
    found, expected = linear.on_tensors(linear.int8_lm_head(weight, exact))(x), x @ weight.float().T
    torch.testing.assert_close(
        *((found, expected) if exact else (found.log_softmax(-1), expected.log_softmax(-1))), atol=0.1, rtol=0
    )
