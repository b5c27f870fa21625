"""The dense products inside the layers, against torch."""

import pytest
import torch
from torch.autograd import gradgradcheck

from gnnfast.ops import dense
from gnnfast.ops.dense import as_sparse, linear

from .support import DTYPES, assert_agree, assert_close


@pytest.fixture(autouse=True)
def kernel_at_any_width(monkeypatch):
    monkeypatch.setattr("gnnfast_kernels.cpu.matmul.NARROW", float("inf"))


def by_torch(x, weight, bias, other, other_weight, relu):
    out = torch.nn.functional.linear(x, weight, bias)
    out = out if other is None else out + other @ other_weight.t()
    return out.relu() if relu else out


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
@pytest.mark.parametrize("rows, depth, width", [(9001, 1, 1), (4099, 64, 7), (1201, 7, 64), (97, 150, 470)])
def test_linear(launches, rows, depth, width, dtype, fused):
    shapes = (rows, depth), (width, depth), (width,), (rows, 7), (width, 7)
    inputs = [torch.randint(-3, 4, shape).to(dtype) for shape in shapes]  # exact, so the ReLUs agree
    assert_agree(linear, by_torch, *inputs[:2], *(inputs[2:] if fused else [None] * 3), fused)
    assert launches.count("matmul") == (5 if fused else 3)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("rows", [97, 9001])
def test_wide_products_where_torch_is_faster(launches, monkeypatch, rows, fused):
    monkeypatch.setattr("gnnfast_kernels.cpu.matmul.NARROW", 48)
    shapes = (rows, 150), (64, 150), (64,), (rows, 50), (64, 50)
    inputs = [torch.randint(-3, 4, shape).float() for shape in shapes]
    assert_agree(linear, by_torch, *inputs[:2], *(inputs[2:] if fused else [None] * 3), fused)
    out = linear(inputs[0], inputs[1].requires_grad_())
    assert (out.grad_fn.name() == "LinearBackward") == (rows == 9001) and "matmul" not in launches


@pytest.mark.parametrize("depth, density", [(7, 1), (470, 0.02)])
def test_weight_gradients_are_contiguous(launches, depth, density):
    x, weight = (torch.rand(4099, depth) < density).float(), torch.randn(64, depth, requires_grad=True)
    assert torch.autograd.grad(linear(as_sparse(x, 64) or x, weight).sum(), weight)[0].is_contiguous()
    assert {"matmul", "spmm"} & set(launches)


@pytest.mark.parametrize("learnt", [0, 1])
def test_a_factor_that_no_gradient_needs_may_be_changed(launches, learnt):
    factors = [torch.ones(1201, 64), torch.ones(64, 64)]
    out = linear(*[each.requires_grad_(k == learnt) for k, each in enumerate(factors)])
    factors[learnt].detach().zero_()
    out.sum().backward()
    assert (factors[learnt].grad == (64, 1201)[learnt]).all() and "matmul" in launches


def test_nan_passes_the_relu(launches):
    x, weight = torch.randn(1201, 64), torch.randn(64, 64)
    x[5, 3] = torch.nan
    assert_close(linear(x, weight, relu=True), (x @ weight.t()).relu())
    assert "matmul" in launches


def test_second_derivatives(launches, monkeypatch):
    monkeypatch.setattr(dense, "SMALL_PRODUCT", 0)
    monkeypatch.setattr(dense, "FEW_ROWS", 0)
    inputs = [torch.randn(shape).double().requires_grad_() for shape in ((5, 2), (3, 2), 3, (5, 1), (3, 1))]
    assert gradgradcheck(lambda *given: linear(*given, relu=True), inputs, check_batched_grad=True)
    assert "matmul" in launches


@pytest.mark.parametrize("place, wrong", [(1, (64, 63)), (2, (63,)), (3, (1200, 64)), (4, (63, 64))])
def test_a_wrong_shape_reaches_no_kernel(launches, place, wrong):
    shapes = [(1201, 64), (64, 64), (64,), (1201, 64), (64, 64)]
    shapes[place] = wrong
    with pytest.raises(ValueError, match="Expected"):
        linear(*map(torch.ones, shapes))
    assert "matmul" not in launches


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_mostly_zero_features(launches, dtype):
    x = (torch.randint(-3, 4, (701, 470)) * (torch.rand(701, 470) < 0.02)).to(dtype)
    weight, bias = torch.randint(-3, 4, (7, 470)).to(dtype), torch.ones(7, dtype=dtype)
    theirs = lambda weight, bias: (x.double() @ weight.double().t() + bias).to(dtype)  # noqa: E731
    assert_agree(lambda *given: linear(as_sparse(x, 7), *given), theirs, weight, bias)
    assert "spmm" in launches
