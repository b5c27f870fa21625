"""The graph cache and the reused buffers never change a result, and give their memory back."""

import gc
import pickle
import weakref
from unittest.mock import Mock

import pytest
import torch
import torch_geometric.nn as pyg

import gnnfast
from gnnfast import cache
from gnnfast.streams import StreamOrder
from gnnfast_kernels.cpu import memory

from .support import CONVS, assert_close, pair, untidy

EDITS = {
    "in place": lambda tensor: tensor[..., 0].fill_(7),
    "through data": lambda tensor: tensor.data[..., 0].fill_(7),
    "through a view's data": lambda tensor: tensor.view(-1).data[-1:].fill_(7),
}


def test_layers_and_steps_share_one_structure(launches):
    model, x, edge_index = gnnfast.accelerate(pyg.GCN(4, 4, 3)), torch.randn(12, 4), untidy()
    for _ in range(3):
        model(x, edge_index).sum().backward()
    assert launches.count("copy") == 1 and launches.count("sort") <= 2


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_between_calls_is_seen(device, edit, inference):
    (ours, theirs), x = pair(CONVS["GCN"](), device), torch.randn(12, 4, device=device)
    with torch.inference_mode(inference):
        edge_index = untidy(device=device)
        weight = torch.rand(edge_index.shape[1], device=device)
        before = ours(x, edge_index, weight)
        for tensor in edge_index, weight:
            EDITS[edit](tensor)
            after = ours(x, edge_index, weight)
            assert_close(after, theirs(x, edge_index, weight))
            assert not torch.equal(before, after)
            before = after


@pytest.mark.parametrize("value", [12, 2**32])
def test_an_edit_through_numpy_cannot_leave_the_bounds(value):
    layer, x, edge_index = gnnfast.nn.GCNConv(4, 3), torch.randn(12, 4), untidy()
    layer(x, edge_index)
    edge_index.numpy()[0, 0] += value
    with pytest.raises(IndexError):
        layer(x, edge_index)


def test_the_same_edges_with_fewer_nodes_are_checked_again(device):
    layer, edge_index = gnnfast.nn.SAGEConv(4, 3).to(device), untidy(device=device)
    layer(torch.randn(12, 4, device=device), edge_index)
    with pytest.raises(IndexError):
        layer(torch.randn(5, 4, device=device), edge_index)


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("name", CONVS)
def test_an_edit_before_backward_leaves_the_forward_graphs_gradient(device, name, edit):
    (ours, theirs), edge_index = pair(CONVS[name](), device), untidy(device=device)
    x = torch.randn(12, 4, device=device, requires_grad=True)
    expected, out = torch.autograd.grad(theirs(x, edge_index).sum(), x)[0], ours(x, edge_index)
    EDITS[edit](edge_index)
    ours(x, edge_index)
    assert_close(torch.autograd.grad(out.sum(), x)[0], expected)


def test_an_entry_dies_with_its_tensor_and_stays_out_of_pickles():
    layer, edge_index = gnnfast.nn.GCNConv(4, 3), untidy(12, 5000)
    size = len(pickle.dumps(layer))
    layer(torch.randn(12, 4), edge_index)
    structure = weakref.ref(cache.lookup(edge_index))
    assert len(pickle.dumps(layer)) < size + 100
    gc.disable()
    try:
        del edge_index
        assert structure() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("name", CONVS)
def test_a_loss_that_is_kept_holds_no_graph_after_backward(name, monkeypatch):
    monkeypatch.setattr("gnnfast.ops.short.SHORT_WORK", 0)
    layer, edge_index = pair(CONVS[name]())[0], untidy()
    loss = layer(torch.randn(12, 4, requires_grad=True), edge_index).sum()
    structure = weakref.ref(cache.lookup(edge_index))
    del edge_index
    loss.backward(retain_graph=True)
    loss.backward()
    assert structure() is None
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", 200_000)
    graphs = [untidy(12, 1000) for _ in range(50)]
    structures = [weakref.ref(cache.lookup(each)) for each in graphs]
    assert structures[-1]() is not None and sum(each() is not None for each in structures) <= 4


def test_structure_built_on_one_cuda_stream_is_awaited_on_another(monkeypatch, launches):
    current, capturing, synchronize = Mock(), Mock(), Mock()
    graph, x, waits = gnnfast.Graph(untidy()), torch.randn(12, 4), []
    graph._edges._streams = StreamOrder(0)
    monkeypatch.setattr("gnnfast.streams.current_stream", current)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", capturing)
    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    steps = (1, True), (1, False), (1, False), (2, True), (2, False), (2, False)
    for current.return_value, capturing.return_value in steps:
        gnnfast.spmm(graph, x)
        waits.append(synchronize.call_count)
    assert launches.count("sort") == 2  # what the capture built was not kept
    assert waits == [0, 0, 0, 0, 1, 1]


def test_a_buffer_is_reused_only_when_nothing_refers_to_it():
    graph, x = gnnfast.Graph(untidy(3000, 9000)), torch.randn(3000, 64)
    out = gnnfast.spmm(graph, x)
    address, expected, kept = out.data_ptr(), out.clone(), out[5:].numpy()
    del out
    other = gnnfast.spmm(graph, -x)
    assert other.data_ptr() != address and torch.equal(torch.from_numpy(kept), expected[5:])
    del kept
    assert gnnfast.spmm(graph, x).data_ptr() == address
    assert memory.idle_bytes() > 0
    gnnfast.clear_cache()
    assert memory.idle_bytes() == 0


def test_sizes_that_take_turns_settle_and_past_sizes_go():
    like = torch.zeros(1)
    for _ in range(3):
        for rows in 1000, 4000:
            memory.empty(rows, 256, like.dtype, like)
    assert len(memory._idle) == 2
    for rows in range(5000, 100_000, 5000):
        memory.empty(rows, 256, like.dtype, like)
    assert memory.idle_bytes() < 3 * 100_000 * 1024


def test_a_reused_buffer_can_enter_a_reversible_block():
    x, edge_index, grads = torch.randn(600, 64), untidy(600, 3000), []
    block = pyg.models.GroupAddRev(pyg.SAGEConv(32, 32), num_groups=2)
    for first, second in pair(torch.nn.ModuleList([pyg.GCNConv(64, 64), block])):
        second(first(x, edge_index), edge_index).sum().backward()
        grads.append(first.lin.weight.grad)
    assert_close(*grads)


def test_a_reused_buffer_can_be_stored_copied_and_shared(tmp_path):
    out = gnnfast.spmm(gnnfast.Graph(untidy(3000, 9000)), torch.randn(3000, 64))
    expected = out.clone()
    torch.save(out, tmp_path / "out.pt")
    for each in torch.load(tmp_path / "out.pt"), pickle.loads(pickle.dumps(out)), out.share_memory_():
        assert torch.equal(each, expected)
