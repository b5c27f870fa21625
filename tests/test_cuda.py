"""What only a GPU can show: streams, synchronisation and CUDA graphs."""

import pytest
import torch
from torch_geometric.nn import global_mean_pool

import gnnfast

from .support import CONVS, assert_same_results, pair, results, untidy

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.parametrize("name", CONVS),
]


def test_a_step_on_a_graph_never_waits_and_can_be_captured(name):
    (ours, theirs), edge_index = pair(CONVS[name](), "cuda"), untidy(900, 5000, 700, "cuda")
    graph, x = gnnfast.Graph(edge_index), torch.randn(900, 4, device="cuda", requires_grad=True)

    def step(layer, adj):
        out = layer(x, adj)
        return dict(
            enumerate([out.detach(), *torch.autograd.grad(out.square().sum(), [x, *layer.parameters()])])
        )

    stream, recording = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(ours, graph)
        torch.cuda.set_sync_debug_mode("error")
        try:
            step(ours, graph)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    with torch.cuda.graph(recording, stream=stream):
        found = step(ours, graph)
    x.data.normal_()
    recording.replay()
    assert_same_results(found, step(theirs, edge_index))


def test_a_captured_step_on_a_plain_index_follows_changes_to_it(name):
    (ours, theirs), edge_index = pair(CONVS[name](), "cuda"), untidy(device="cuda")
    x, batch = torch.randn(12, 4, device="cuda", requires_grad=True), torch.arange(12, device="cuda") // 4

    def step(layer, pool):
        out = pool(layer(x, edge_index), batch, 3)
        return dict(enumerate([out.detach(), *torch.autograd.grad(out.square().sum(), x)]))

    stream, recording = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(ours, gnnfast.nn.global_mean_pool)
    with torch.cuda.graph(recording, stream=stream):
        found = step(ours, gnnfast.nn.global_mean_pool)
        with pytest.raises(RuntimeError, match=r"make a gnnfast\.Graph beforehand"):
            gnnfast.Graph(edge_index)
    edge_index.random_(12)
    batch.random_(3)
    recording.replay()
    assert_same_results(found, step(theirs, global_mean_pool))


def test_kernels_wait_for_earlier_work_on_the_current_stream(name):
    (ours, theirs), graph = pair(CONVS[name](), "cuda"), gnnfast.Graph(untidy(device="cuda"))
    x = torch.randn(12, 4, device="cuda")
    results(ours, x, graph)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        found = results(ours, x.mul_(2), graph)
    torch.cuda.synchronize()
    assert_same_results(found, results(theirs, x, graph.edge_index))


def test_a_graph_that_is_first_used_on_another_stream_or_in_a_capture(name):
    (ours, theirs), edge_index = pair(CONVS[name](), "cuda"), untidy(device="cuda")
    x, graphs = torch.randn(12, 4, device="cuda"), [gnnfast.Graph(edge_index) for _ in range(2)]
    results(ours, x, edge_index)  # compiles
    torch.cuda.synchronize()
    with torch.no_grad(), torch.cuda.graph(torch.cuda.CUDAGraph()):
        ours(x, graphs[0])
    with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        ours(x, graphs[1])
    for graph in reversed(graphs):
        assert_same_results(results(ours, x, graph), results(theirs, x, edge_index))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("current, device", [(1, "cuda:0"), (0, "cuda:1")])
def test_a_device_that_is_not_the_current_one(name, current, device):
    inputs = torch.randn(12, 4, device=device), untidy(device=device)
    with torch.cuda.device(current):
        assert_same_results(*(results(layer, *inputs) for layer in pair(CONVS[name](), device)))
        assert torch.cuda.current_device() == current
