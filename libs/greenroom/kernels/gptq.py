"""GPTQ (Frantar et al., arXiv 2210.17323): each column's rounding error is compensated by the columns after it."""

import torch
from torch import Tensor

from greenroom.kernels import reference
from greenroom.kernels.scheme import Scheme

BLOCK = 128
DAMPING = 0.03  # times the Hessian's mean diagonal; calibration may have fewer tokens than a layer has inputs


def gptq(weight: Tensor, scales: Tensor, inputs: Tensor, scheme: Scheme) -> Tensor:
    """Returns the int4 codes that minimize the error of `inputs @ weight.T` for fixed scales.

    Columns go in order of activation size (act-order). The scales are fixed, so the codes keep the usual layout.
    """
    hessian = inputs.float().T @ inputs.float()
    order = hessian.diagonal().argsort(descending=True, stable=True)
    hessian = hessian[order[:, None], order]
    hessian.diagonal().add_(DAMPING * hessian.diagonal().mean() + 1e-12)  # an expert may have had no tokens at all
    factor = torch.linalg.cholesky(torch.cholesky_inverse(torch.linalg.cholesky(hessian)), upper=True)
    factor = (factor / factor.diagonal()[:, None]).contiguous()

    columns, steps = weight.float().T[order], scales.float().T.contiguous()
    groups, levels = (order // scheme.group).tolist(), torch.empty_like(columns)
    for start in range(0, len(columns), BLOCK):
        stop = min(start + BLOCK, len(columns))
        for k in range(start, stop):
            level = torch.div(columns[k], steps[groups[k]], out=levels[k]).round_().clamp_(-8, 7)
            error = columns[k].addcmul_(level, steps[groups[k]], value=-1)  # a finished column holds its error
            columns[k + 1 : stop].addr_(factor[k, k + 1 : stop], error, alpha=-1)
        columns[stop:].addmm_(factor[start:stop, stop:].T, columns[start:stop], alpha=-1)
    return reference.encode(levels[order.argsort()].T, scheme).contiguous()
