"""Every kernel against a naive reference: on the CPU, on CUDA, and in the CUDA simulator."""

from functools import partial

import pytest
import torch
import torch_geometric.nn as pyg

import gnnfast
from gnnfast import Graph
from gnnfast_kernels import backend as kernels_for
from gnnfast_kernels import cpu

from .support import (
    CONVS,
    DTYPES,
    REDUCTIONS,
    assert_agree,
    assert_close,
    naive_spmm,
    pair,
    reduce_rows,
    untidy,
)  # fmt: skip

# Below a vector, odd, whole vectors, and several tiles with an overlap on any processor.
WIDTHS = [1, 7, 47, 64, 470]


def piece(device):
    return kernels_for(torch.zeros(1, device=device)).launch.PIECE


def check_spmm(edge_index, x, weight, reduce):
    assert_agree(
        lambda x, weight: gnnfast.spmm(Graph(edge_index, weight), x, reduce),
        lambda x, weight: naive_spmm(edge_index, x, weight, reduce),
        x,
        weight,
    )


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("kind", ["untidy", "ascending", "strided", "one row", "extreme", "star"])
def test_an_index_is_copied_and_surveyed(backend, launches, kind, dtype):
    kernels, index = kernels_for(torch.zeros(1, device=backend)), untidy(40, 90, 50, backend).to(dtype)
    ascending, limits = index.sort().values, torch.iinfo(dtype)
    index = {
        "untidy": index,
        "ascending": torch.stack([ascending[0] + 3, ascending[1] + 50]),
        "strided": index.t().contiguous().t()[:, 1::2],
        "one row": ascending[1],
        "extreme": index.new_tensor([[limits.min, limits.min], [limits.max, -1]]),
        "star": torch.stack([index.new_full((5000,), 7), index.new_zeros(5000)]),
    }[kind]
    out, surveys, has_loops = kernels.copy_index(index)
    assert torch.equal(out, index.int()) and has_loops == (index.dim() == 2 and (index[0] == index[1]).any())
    for row, survey in zip(torch.atleast_2d(index), surveys, strict=True):
        assert survey[:3] == (row.min(), row.max(), (row[1:] >= row[:-1]).all())
        assert row.unique(return_counts=True)[1].max() <= survey.longest <= len(row)
    assert launches == ["copy"] and kernels.same(index, out) == torch.equal(index.long(), out.long())
    out.view(-1)[-1] += 1
    assert not kernels.same(index, out) and launches[1:] == ["compare"] * 2


@pytest.mark.parametrize("edges", [0, 30, 20_000])
@pytest.mark.parametrize(
    "ascending, skip_loops", [(False, False), (False, True), (True, False), (True, True)]
)
def test_edges_are_sorted_stably(backend, launches, edges, ascending, skip_loops):
    kernels = kernels_for(torch.zeros(1, device=backend))
    edges = min(edges, 200) if backend.type == "cpu" and kernels is not cpu else edges
    index = torch.randint(1, 9, (2, edges), device=backend)
    index, surveys, _ = kernels.copy_index(index[:, index[0].argsort()] if ascending else index)
    csr = kernels.build_csr(*index, 11, surveys[0], skip_loops, True)
    order = index[0].argsort(stable=True)
    order = order[index[0, order] != index[1, order]] if skip_loops else order
    assert csr.rowptr.tolist() == [0, *index[0, order].bincount(minlength=11).cumsum(0).tolist()]
    assert torch.equal(csr.col[: len(order)], index[1, order]) and {"sort", "compress"} & set(launches)
    assert (list(range(edges)) if csr.perm is None else csr.perm[: len(order)].tolist()) == order.tolist()


@pytest.mark.parametrize("width", WIDTHS)
def test_spmm_and_sddmm_at_any_width(backend, launches, width):
    edge_index = untidy(device=backend)
    x, weight = torch.randn(12, width, device=backend), torch.randn(edge_index.shape[1], device=backend)
    check_spmm(edge_index, x, weight, "sum")
    assert launches.count("spmm") == 2 and "sddmm" in launches


@pytest.mark.parametrize("width", WIDTHS)
def test_max_shares_ties_at_any_width(backend, launches, width):
    check_spmm(untidy(device=backend), torch.randint(-2, 2, (12, width)).float().to(backend), None, "max")
    assert launches[-1] == "spmm" and "extremum" in launches


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_hubs_are_split_and_put_together(backend, launches, reduce, dtype):
    edge_index = untidy(hub=2 * piece(backend) + 9, device=backend)
    x = torch.randint(-3, 4, (12, 24)).to(backend, dtype)
    check_spmm(edge_index, x, None, reduce)
    assert launches.count("spmm") + launches.count("extremum") == 4


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_rows_that_end_at_the_edge_of_a_piece(backend, launches, reduce):
    size = piece(backend)
    lengths = torch.tensor([3, size - 1, size, 0, size + 1, 2 * size, 1, 2 * size - 1], device=backend)
    src, ptr = (
        torch.randn(int(lengths.sum()), 1, device=backend),
        torch.cat([lengths[3:4], lengths.cumsum(0)]),
    )
    expected = reduce_rows(src.double(), torch.repeat_interleave(lengths), len(lengths), reduce)
    assert_close(gnnfast.segment(src, ptr, reduce), expected.float())
    assert launches.count("spmm") + launches.count("extremum") == 2


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_weights_in_every_type(backend, launches, dtype):
    edge_index = untidy(device=backend)
    x, weight = torch.randn(12, 24).to(backend, dtype), torch.randn(edge_index.shape[1]).to(backend, dtype)
    check_spmm(edge_index, x, weight, "sum")
    assert "sddmm" in launches


@pytest.mark.parametrize("learnt", [False, True])
def test_weighted_min(backend, launches, learnt):
    edge_index, x = untidy(device=backend), torch.randint(-3, 4, (12, 7)).float().to(backend)
    weight = torch.randint(-2, 3, edge_index.shape[1:]).float().to(backend)
    if learnt:
        check_spmm(edge_index, x, weight, "min")
    else:
        ours = partial(gnnfast.spmm, Graph(edge_index, weight), reduce="min")
        assert_agree(ours, partial(naive_spmm, edge_index, weight=weight, reduce="min"), x)
    assert "extremum" in launches


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("reduce", ["sum", "max", "min"])
def test_nan_and_infinities(backend, launches, reduce, dtype):
    edge_index, x = (
        untidy(hub=piece(backend) + 1, device=backend),
        torch.randint(-3, 4, (12, 24)).to(backend, dtype),
    )
    x[3, 0], x[4, 1], x[5, 2], x[:, 3], x[:, 4] = torch.nan, torch.inf, -torch.inf, -torch.inf, torch.inf
    check_spmm(edge_index, x, None, reduce)
    assert "spmm" in launches


@pytest.mark.parametrize("dtype", DTYPES[2:], ids=str)
def test_every_half_value_is_widened_and_rounded_as_torch_does(device, launches, dtype):
    x = torch.arange(-(2**15), 2**15, device=device).short().view(dtype).view(-1, 16)
    loops = torch.arange(len(x), device=device).expand(2, -1)
    for factor in 1.0, 0.75, 1.5, 1e-3:
        out = gnnfast.spmm(Graph(loops, torch.full((len(x),), factor, device=device)), x)
        torch.testing.assert_close(out, (x.float() * factor).to(dtype), rtol=0, atol=0, equal_nan=True)
    assert launches.count("spmm") == 4


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_scatter(backend, launches, reduce, ordered):
    index, src = 2 * torch.randint(4, (30,), device=backend), torch.randint(3, (30, 7)).float().to(backend)
    index = index.sort().values if ordered else index
    ours = partial(gnnfast.scatter, index=index, dim_size=9, reduce=reduce)
    assert_agree(ours, partial(reduce_rows, target=index, rows=9, reduce=reduce), src)
    assert launches.count("spmm") + launches.count("extremum") == 2


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_segments_that_leave_rows_out(backend, launches, reduce):
    ptr, index = torch.tensor([2, 5, 5, 9], device=backend), torch.tensor([-1, -1, 0, 0, 0, 2, 2, 2, 2, -1])
    theirs = partial(reduce_rows, target=index.to(backend), rows=3, reduce=reduce)
    assert_agree(partial(gnnfast.segment, ptr=ptr, reduce=reduce), theirs, torch.randn(10, 7, device=backend))
    assert launches.count("spmm") + launches.count("extremum") == 2


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_argmax_is_the_first(backend, launches, dtype):
    size = 2 * piece(backend) + 30
    index, src = (
        (torch.arange(size, device=backend) % 40 == 0) * 2,
        torch.randint(50, (size, 7)).to(backend, dtype),
    )
    src[size // 2 :, 0], src[:, 1] = torch.nan, -torch.inf
    values, positions = gnnfast.scatter_max(src, index)
    for group in 0, 2:
        best = src[index == group].max(0)
        assert_close(values[group], best.values)
        assert torch.equal(positions[group], (index == group).nonzero()[best.indices, 0])
    assert (values[1] == 0).all() and (positions[1] == size).all() and "extremum" in launches


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
@pytest.mark.parametrize("shuffled", [False, True])
def test_topk_and_edge_filter(backend, launches, shuffled, dtype):
    batch = torch.repeat_interleave(torch.tensor([5, 0, 1, 600, 256, 257]))
    batch = batch[torch.randperm(len(batch))] if shuffled else batch
    score = torch.randint(-9, 9, batch.shape).to(dtype)
    score[::50], score[1::50], score[2::50], score[3::50] = torch.nan, torch.inf, -torch.inf, -0.0
    edge_index = torch.randint(len(batch), (2, 3000))
    pool = gnnfast.nn.TopKPooling(1, 0.5, nonlinearity=lambda x: x).to(backend, dtype)
    torch.nn.init.ones_(pool.select.weight)
    inputs = score[:, None], edge_index, torch.arange(3000), batch
    _, kept_edges, kept, _, perm, _ = (each.cpu() for each in pool(*(each.to(backend) for each in inputs)))
    expected = []
    for graph in range(6):
        nodes = (batch == graph).nonzero().view(-1)
        expected += nodes[score[nodes].argsort(descending=True, stable=True)][
            : (len(nodes) + 1) // 2
        ].tolist()
    assert perm.tolist() == expected and {"topk", "rank"} & set(launches)
    assert torch.equal(kept, torch.isin(edge_index, perm).all(0).nonzero().view(-1))
    assert torch.equal(perm[kept_edges], edge_index[:, kept])


@pytest.mark.parametrize("name", CONVS)
def test_fused_terms_of_the_convolutions(backend, launches, name):
    assert_agree(*pair(CONVS[name](), backend), torch.randn(12, 4, device=backend), untidy(device=backend))
    assert "spmm" in launches


def test_fused_terms_with_weights(backend, launches):
    edge_index, x = untidy(device=backend), torch.randn(12, 4, device=backend)
    ours, theirs = pair(pyg.GCNConv(4, 3), backend)
    weight = torch.rand(edge_index.shape[1], device=backend)
    assert_agree(lambda x: ours(x, edge_index, weight), lambda x: theirs(x, edge_index, weight), x)
    assert_agree(ours, theirs, x, edge_index, weight)
    assert {"spmm", "sddmm"} <= set(launches)


def test_topk_gradients(backend, launches):
    batch = torch.arange(12, device=backend) // 5
    x, edge_index = torch.randn(12, 7, device=backend), untidy(device=backend)
    assert_agree(*pair(pyg.TopKPooling(7, 0.5, multiplier=2), backend), x, edge_index, None, batch)
    assert {"topk", "rank"} & set(launches)
