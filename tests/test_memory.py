"""Memory: none for edges x width, flat over many graphs, and 64-bit offsets."""

import sys

import pytest
import torch

import gnnfast

from .support import run_code

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PRELUDE = """
import resource, torch, gnnfast
from gnnfast.nn import *

def megabytes(field):
    return next(int(line.split()[1]) >> 10 for line in open("/proc/self/status") if line.startswith(field))

def step(layers, nodes, edges, width):
    x, edge_index = torch.randn(nodes, width, requires_grad=True), torch.randint(nodes, (2, edges))
    for layer in layers:
        out = layer(x, edge_index)
        (out[0] if isinstance(out, tuple) else out).sum().backward()

def every_layer(width):
    gcn = GCNConv(width, width)
    return [
        gcn, SAGEConv(width, width, ["mean", "max"]), MaxPoolSAGEConv(width, width), TopKPooling(width),
        lambda x, edges: gcn(x, edges, torch.rand(edges.shape[1], requires_grad=True)),
        lambda x, edges: global_max_pool(x, torch.arange(len(x)) // 9),
    ]
"""


@on_linux
def test_nothing_of_edges_times_width_is_allocated():
    code = """
layers = every_layer(256)
step(layers, 2000, 9000, 256)
before = megabytes("VmRSS")
step(layers, 2000, 1_000_000, 256)
print(megabytes("VmHWM") - before)
"""
    assert int(run_code(PRELUDE + code)) < 300  # one message for each edge would take 977 MB


@on_linux
def test_ten_thousand_new_graphs_leave_memory_flat():
    code = """
layers, sizes = every_layer(64), []
for k in range(10_000):
    step([layers[k % 6]], 100 + k * 7919 % 700, 2000, 64)
    if k % 1000 == 999:
        sizes.append(megabytes("VmRSS"))
print(sizes[-1] - sizes[1])
"""
    assert int(run_code(PRELUDE + code)) < 10


@on_linux
def test_an_index_past_the_limit_is_refused_under_a_memory_cap():
    code = """
x, index = torch.ones(2, 4), torch.tensor([0, 10**12])
step(every_layer(4), 2, 2, 4)
resource.setrlimit(resource.RLIMIT_AS, [megabytes("VmSize") + 500 << 20] * 2)
for call in (
    lambda: gnnfast.scatter(x, index), lambda: gnnfast.scatter_max(x, index),
    lambda: global_mean_pool(x, index),
    lambda: gnnfast.Graph(index.expand(2, 2)), lambda: TopKPooling(4)(x, index.expand(2, 2) * 0, None, index),
    lambda: SAGEConv(4, 4)((x, None), index.expand(2, 2) * 0, (2, 10**12)),
):
    try:
        call()
    except ValueError as error:
        print(error)
"""
    assert run_code(PRELUDE + code).count("2147483646 nodes, got 100000000000") == 6


@on_linux
def test_offsets_past_two_to_the_31(device):
    rows, width = 2**21 + 8, 1024
    free = torch.cuda.mem_get_info()[0] if device.type == "cuda" else available_bytes()
    if free < 12 << 30:
        pytest.skip("needs 12 GiB of free memory")
    x = torch.empty(rows, width, dtype=torch.bfloat16, device=device)  # only the rows below are touched
    x[0], x[-1], x[-2] = 1, 2, 4
    edge_index = torch.tensor([[rows - 1, rows - 2, 0, rows - 2], [0, 0, rows - 1, rows - 1]], device=device)
    weight = torch.ones(4, device=device, requires_grad=True)
    for reduce, expected in ("max", [4, 0, 4]), ("sum", [6, 0, 5]):
        out = gnnfast.spmm(gnnfast.Graph(edge_index, weight if reduce == "sum" else None), x, reduce)
        assert out[[0, -2, -1]].t().tolist() == [expected] * width
        if reduce == "max":
            del out
    assert torch.autograd.grad(out, weight, out.detach())[0].tolist() == [
        each * width for each in (12, 24, 5, 20)
    ]
    del out
    gnnfast.clear_cache()


def available_bytes():
    with open("/proc/meminfo") as lines:
        return next(int(line.split()[1]) << 10 for line in lines if line.startswith("MemAvailable"))
