"""Graphs, naive references and comparisons that the tests share."""

import copy
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
import torch_geometric.nn as pyg

import gnnfast
from gnnfast.nn.max_pool_sage import PygMaxPoolSAGEConv
from gnnfast.validate import outputs_and_gradients, relative_error

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ["GNNFAST_DATA"]).absolute() if os.environ.get("GNNFAST_DATA") else None
needs_data = pytest.mark.skipif(DATA is None, reason="GNNFAST_DATA is not set")

REDUCTIONS = ["sum", "mean", "max", "min"]
DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
# As a share of the largest magnitude, against a float64 reference: little more than one rounding.
TOLERANCE = {torch.float64: 1e-12, torch.float32: 2e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}


def untidy(nodes=12, edges=40, hub=0, device="cpu"):
    """A directed graph with duplicates, one loop at node 2, an isolated last node, and a hub each way."""
    source = torch.randint(nodes - 1, (edges + 2 * hub,))
    source[edges + hub :] = 1
    target = (source + torch.randint(1, nodes - 1, source.shape)) % (nodes - 1)
    source[:hub], target[:hub] = torch.randint(1, nodes - 1, (hub,)), 0
    edge_index = torch.stack([source, target])
    edge_index = torch.cat([edge_index, edge_index[:, -2:], torch.tensor([[2], [2]])], 1)
    return edge_index[:, torch.randperm(edge_index.shape[1])].to(device)


def reduce_rows(messages, target, rows, reduce):
    """One row at a time. torch's amax and amin propagate NaN and share a gradient evenly between ties."""
    function = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin}[reduce]
    groups = [messages[target == row] for row in range(rows)]
    return torch.stack([function(each, 0) if len(each) else each.sum(0) for each in groups])


def naive_spmm(edge_index, x, weight=None, reduce="sum"):
    messages = x.double()[edge_index[0]]
    if weight is not None:
        messages = weight.double()[:, None] * messages
    return reduce_rows(messages, edge_index[1], len(x), reduce).to(x.dtype)


def summed(launches):
    """Whether a kernel that sums over edges ran."""
    return "spmm" in launches or "short" in launches


def assert_close(ours, theirs, name="result", tolerance=None):
    error, _ = relative_error(ours, theirs)
    tolerance = tolerance or TOLERANCE.get(getattr(ours, "dtype", None), 0)
    assert error <= tolerance, f"{name} is off by {error:.1e}:\n{ours}\n{theirs}"


def results(function, *inputs):
    """The outputs, and the gradients for floating-point inputs and for parameters."""
    inputs = [
        each.detach().requires_grad_()
        if torch.is_tensor(each)
        and each.is_floating_point()
        and not (each.is_sparse or each.layout != torch.strided)
        else each
        for each in inputs
    ]
    wrt = {f"input {k}": each for k, each in enumerate(inputs) if getattr(each, "requires_grad", 0) is True}
    wrt.update(function.named_parameters() if isinstance(function, torch.nn.Module) else ())
    return outputs_and_gradients(lambda: function(*inputs), wrt)


def assert_same_results(ours, theirs, tolerance=None):
    assert ours.keys() == theirs.keys()
    for name in theirs:
        assert_close(ours[name], theirs[name], name, tolerance)


def assert_agree(ours, theirs, *inputs, tolerance=None):
    """Two functions or modules give the same outputs and gradients."""
    assert_same_results(results(ours, *inputs), results(theirs, *inputs), tolerance)


def pair(theirs, device="cpu"):
    """Our version of a PyG model, and that model, with the same weights and no zero biases."""
    for name, parameter in theirs.named_parameters():
        if name.endswith("bias") and not torch.nn.parameter.is_lazy(parameter):
            torch.nn.init.normal_(parameter)
    return gnnfast.accelerate(copy.deepcopy(theirs)).to(device), theirs.to(device)


# Each takes features of width 4.
CONVS = {
    "GCN": lambda: pyg.GCNConv(4, 3),
    "SAGE mean": lambda: pyg.SAGEConv(4, 3),
    "SAGE max": lambda: pyg.SAGEConv(4, 3, "max"),
    "MaxPoolSAGE": lambda: PygMaxPoolSAGEConv(4, 6),
}
LAYERS = {**CONVS, "TopK": lambda: pyg.TopKPooling(4, 0.5)}


def start_python(*arguments, cwd=ROOT, **environment):
    """A new interpreter that imports this checkout."""
    path = os.pathsep.join(filter(None, [str(ROOT), str(ROOT / "kernels"), os.environ.get("PYTHONPATH")]))
    environment = {
        **os.environ,
        "PYTHONPATH": path,
        **{name: str(each) for name, each in environment.items()},
    }
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(
        command, cwd=cwd, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def finish(process):
    out, errors = process.communicate(timeout=1200)
    assert process.returncode == 0, out[-3000:] + errors[-3000:]
    return out


def run_code(code, **environment):
    return finish(start_python("-c", textwrap.dedent(code), **environment))
