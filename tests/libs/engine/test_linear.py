import pytest
import torch

from greenroom.engine import linear
from greenroom.kernels import linear_int8_cpu, reference


@pytest.fixture(params=["integer products", "portable"])
def product(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setattr(linear_int8_cpu, "is_supported", lambda: False)
    elif not linear_int8_cpu.is_supported():
        pytest.skip("this CPU has no integer dot products")
    return linear.quantized


@pytest.mark.parametrize(("rows", "columns", "outputs"), [(1, 64, 8), (8, 576, 960), (100, 577, 33), (3, 5, 1)])
def test_outliers_cost_the_other_inputs_no_precision(product, rows, columns, outputs):
    torch.manual_seed(rows)
    codes, scale = torch.randint(-128, 128, (outputs, columns), dtype=torch.int8), torch.rand(outputs) + 0.5
    x = torch.randn(rows, columns)
    if columns > 100:
        x[:, 3], codes[:, 3] = 300, 0  # it adds nothing, so all that it could do is spoil the rest
        x[:, 4] *= 50
    expected = reference.linear_int8(x, codes, scale)
    assert (product(codes, scale)(x) - expected).norm() < 0.035 * expected.norm()


def test_zero_rows_give_zero_and_nan_is_not_hidden(product):
    x = torch.zeros(2, 64)
    x[1, 5] = torch.nan
    result = product(torch.ones(8, 64, dtype=torch.int8), torch.ones(8))(x)
    assert result[0].eq(0).all() and result[1].isnan().all()
