"""The kernel for short edge lists, and the choice of it."""

import pytest
import torch

import gnnfast
from gnnfast.ops import short
from gnnfast.ops.short import short_cut

from .support import REDUCTIONS, assert_close, naive_spmm, results, untidy


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("width", [1, 7, 16, 47])
def test_it_gives_the_bits_of_the_sorted_kernels_on_rows_that_they_do_not_split(
    launches, reduce, dtype, width
):
    edge_index, x = untidy(), torch.randn(12, width, dtype=dtype)
    x[3, 0], x[4, -1], x[5, -1] = torch.nan, torch.inf, -torch.inf
    out, flipped = short_cut(x, edge_index, 12, reduce), short_cut(x, edge_index.flip(0), 12, reduce, True)
    assert launches == ["short", "short"]
    torch.testing.assert_close(out, naive_spmm(edge_index, x, reduce=reduce), equal_nan=True)
    for other in flipped, gnnfast.spmm(gnnfast.Graph(edge_index), x, reduce):
        torch.testing.assert_close(out, other, rtol=0, atol=0, equal_nan=True)


FORMS = {
    "edges": lambda x, reduce: short_cut(x, torch.tensor([[0, 4, 4, 1], [2, 0, 0, 2]]), 3, reduce),
    "flipped": lambda x, reduce: short_cut(x, torch.tensor([[2, 0, 2], [0, 4, 1]]), 3, reduce, True),
    "index": lambda x, reduce: gnnfast.scatter(x, torch.tensor([3, 0, 3, 3, 1]), reduce=reduce),
    "ptr": lambda x, reduce: gnnfast.segment(x, torch.tensor([0, 0, 2, 5, 5]), reduce),
}


@pytest.mark.parametrize("reduce", ["sum", "mean"])
@pytest.mark.parametrize("form", FORMS)
def test_derivatives(launches, form, reduce):
    x = torch.randn(5, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(FORMS[form], (x, reduce))
    assert torch.autograd.gradgradcheck(FORMS[form], (x, reduce))
    assert set(launches) == {"short"}
    assert torch.autograd.gradcheck(FORMS[form], (x, reduce), check_batched_grad=True)


@pytest.mark.parametrize("learns", [False, True])
@pytest.mark.parametrize("bad", [-1, 3, 2**32, -(2**63), 2**63 - 1])
def test_it_leaves_an_index_out_of_range_to_the_general_route(learns, bad):
    x = torch.ones(3, 4, requires_grad=learns)
    for index in [[0, bad], [1, 1]], [[0, 1], [1, bad]], [0, bad, 1]:
        assert short_cut(x, torch.tensor(index), 3, "sum") is None
    for ptr in [0, bad, 2], [bad, 2, 3]:
        assert short_cut(x, None, None, "sum", ptr=torch.tensor(ptr)) is None


def test_rows_in_no_segment_count_nowhere():
    x = torch.arange(5.0)[:, None].requires_grad_()
    out = gnnfast.segment(x, torch.tensor([1, 2, 4]))
    assert out.tolist() == [[1], [5]]
    assert torch.autograd.grad(out.sum(), x)[0].view(-1).tolist() == [0, 1, 1, 1, 0]


def test_a_gradient_is_that_of_the_forward_graph():
    x, index = torch.ones(3, 1, requires_grad=True), torch.tensor([0, 0, 1])
    out = gnnfast.scatter(x, index, reduce="mean")
    index.numpy()[:] = 10**9
    assert torch.autograd.grad(out.sum(), x)[0].view(-1).tolist() == [0.5, 0.5, 1]


@pytest.mark.parametrize("form", ["index", "ptr"])
def test_gradients_enabled_inside_inference_mode(form):
    x = torch.randn(5, 3, requires_grad=True)
    with torch.inference_mode(), torch.enable_grad():
        out = FORMS[form](x, "mean")
    assert_close(out, FORMS[form](x, "mean").detach())


def test_many_sources_of_few_edges(launches):
    """The forward is short, but the backward has too many rows to be."""
    x, edge_index = torch.randn(short.SHORT_WORK // 10, 2), untidy()
    found = results(lambda x: short_cut(x, edge_index, 12, "mean"), x)
    assert launches[0] == "short" and launches[-1] == "spmm"
    for name, value in results(lambda x: naive_spmm(edge_index, x[:12], reduce="mean"), x).items():
        assert_close(found[name], value)


def test_large_calls_are_sorted(launches):
    gnnfast.scatter(torch.ones(short.SHORT_WORK // 64, 64), torch.arange(short.SHORT_WORK // 64) % 9)
    assert "spmm" in launches and "short" not in launches
