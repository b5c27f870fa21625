"""Seeded random cases against PyG in float64, some of them malformed. `--fuzz N` sets how many."""

import copy
import random
from functools import partial

import pytest
import torch
import torch_geometric.nn as pyg
from torch_geometric import utils

import gnnfast
from gnnfast.nn.max_pool_sage import PygMaxPoolSAGEConv

from .support import DTYPES, REDUCTIONS, pair

PARTS = 8
# Each width compiles its own kernels, so a longer run takes in more of them.
WIDTHS, CASES_PER_WIDTH = [7, 1, 64, 3, 24, 33, 2, 16, 12, 100, 470, 5], 150
# As a share of the largest magnitude in a case.
TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 8e-2}


class Case:
    """Draws a graph and features. Each method named in KINDS returns our function and PyG's."""

    def __init__(self, seed, device):
        torch.manual_seed(seed)
        self.random, self.device = random.Random(seed), device
        pick = self.pick = lambda *choices: self.random.choice(choices)
        self.widths = WIDTHS[: 1 + seed // CASES_PER_WIDTH]
        self.width, self.dtype = pick(*self.widths), pick(*DTYPES[:2], *DTYPES)
        self.nodes = nodes = pick(1, 2, 5, 17, 40) if seed % 25 else pick(300, 1100)
        edges = pick(0, 1, 2, nodes, 4 * nodes) if seed % 40 else 4500
        edge_index = torch.randint(nodes, (2, edges))
        shape = pick("even", "power", "into one", "out of one", "sorted", "symmetric")
        if shape == "power":
            edge_index = (torch.rand(2, edges) ** 3 * nodes).long()
        elif shape in ("into one", "out of one"):
            edge_index[int(shape == "into one")] = nodes // 2
        elif shape == "sorted":
            edge_index = edge_index[:, edge_index[pick(0, 1)].argsort()]
        elif shape == "symmetric":
            edge_index = torch.cat([edge_index, edge_index.flip(0)], 1)
        self.edge_index = edge_index.contiguous().to(device)
        self.batch = torch.randint(pick(1, 3, nodes), (nodes,)).to(device)
        self.batch = pick(self.batch, self.batch.sort().values)
        self.x = torch.randn(nodes, self.width).to(device, self.dtype)
        self.x[self.x == 0] = 1  # PyG's gradient of a maximum of exactly 0 is wrong
        self.weight, self.reduce = None, pick(*REDUCTIONS)
        self.modules, self.learns_weights = (None, None), pick(False, True)
        self.uses, self.smooth = "edge_index", True  # if not smooth, rounding can change which input counts

    def weigh(self):
        if self.pick(False, True):
            self.weight = (torch.rand(self.edge_index.shape[1]) + 0.25).to(self.device, self.dtype)

    def layers(self, theirs):
        ours = pair(theirs.to(self.dtype), self.device)[0]
        self.modules = ours, copy.deepcopy(theirs).double()
        return self.modules

    def spmm(self):
        self.weigh()
        self.smooth = self.weight is None or self.reduce in ("sum", "mean")

        def theirs(x, weight, edges, _):
            messages = x[edges[0]] if weight is None else weight[:, None] * x[edges[0]]
            return utils.scatter(messages, edges[1], 0, self.nodes, self.reduce)

        return lambda x, weight, edges, _: gnnfast.spmm(gnnfast.Graph(edges, weight), x, self.reduce), theirs

    def scatter(self):
        self.uses, dim = "batch", self.pick(0, 1, -1)
        return [
            lambda x, _, __, batch, f=f: f(x.t() if dim else x, batch, dim, self.nodes + 3, self.reduce)
            for f in (gnnfast.scatter, utils.scatter)
        ]

    def segment(self):
        self.uses, batch = "batch", self.batch.sort().values
        self.batch = torch.searchsorted(batch, torch.arange(self.nodes + 4, device=self.device))
        theirs = partial(utils.scatter, index=batch, dim_size=self.nodes + 3, reduce=self.reduce)
        return lambda x, _, __, ptr: gnnfast.segment(x, ptr, self.reduce), lambda x, *_: theirs(x)

    def gcn(self):
        # PyG gives every duplicate of a weighted loop the gradient of the last.
        loop = self.edge_index[0] == self.edge_index[1]
        self.edge_index = torch.cat([self.edge_index[:, loop].unique(dim=1), self.edge_index[:, ~loop]], 1)
        self.weigh()
        flag = partial(self.pick, False, True)
        normalize, flow = self.pick(False, True, True), self.pick("source_to_target", "target_to_source")
        options = {
            "improved": flag(),
            "normalize": normalize,
            "add_self_loops": normalize and flag(),
            "bias": flag(),
        }
        layers = self.layers(pyg.GCNConv(self.width, self.pick(*self.widths), flow=flow, **options))
        return [lambda x, weight, edges, _, f=f: f(x, edges, weight) for f in layers]

    def sage(self):
        options = {name: self.pick(False, True) for name in ("root_weight", "project", "bias")}
        options["normalize"] = self.dtype == torch.float64 and self.pick(False, True)
        options["flow"] = self.pick("source_to_target", "source_to_target", "target_to_source")
        aggr, self.smooth = self.pick(self.reduce, self.reduce, ["sum", "max"]), not options["project"]
        layers = self.layers(pyg.SAGEConv(self.width, self.pick(*self.widths), aggr, **options))
        return [lambda x, _, edges, __, f=f: f(x, edges) for f in layers]

    def max_pool_sage(self):
        self.smooth = False
        layers = self.layers(PygMaxPoolSAGEConv(self.width, self.pick(*self.widths)))
        return [lambda x, _, edges, __, f=f: f(x, edges) for f in layers]

    def topk(self):
        self.dtype, self.uses = torch.float64, self.pick("edge_index", "batch")
        self.x = torch.randn_like(self.x, dtype=self.dtype)
        self.weigh()
        options = self.pick({"ratio": self.random.uniform(0.01, 0.99)}, {"ratio": 2}, {"min_score": 0.07})
        layers = self.layers(pyg.TopKPooling(self.width, multiplier=self.pick(1, 1.5), **options))
        return [lambda x, weight, edges, batch, f=f: f(x, edges, weight, batch) for f in layers]


KINDS = ["spmm", "scatter", "segment", "gcn", "sage", "max_pool_sage", "topk"]


def spoil(case):
    """Break the index that the case uses, and return a pattern for the error that must follow."""
    index = getattr(case, case.uses).clone()
    how = case.pick("value", "value", "type", "shape", "device") if index.numel() else "type"
    if how == "value":
        bad = case.pick(-1, -(2**32), 2**31, 2**32, 10**12, 2**63 - 1)
        index.view(-1)[case.random.randrange(index.numel())] = bad
    broken = {"value": index, "type": index.double(), "shape": index.sum(), "device": index.to("meta")}
    setattr(case, case.uses, broken[how])
    return (
        f"{bad}|{bad + 1}" if how == "value" else {"type": "float64", "shape": "shape", "device": "meta"}[how]
    )


def evaluate(case, function, module, dtype):
    x, weight = (each if each is None else each.to(dtype).detach() for each in (case.x, case.weight))
    leaves = [x, weight][: 1 + (weight is not None and case.learns_weights)]
    leaves = [each.requires_grad_() for each in leaves] + list(module.parameters() if module else ())
    outs = function(x, weight, case.edge_index, case.batch)
    outs = [each for each in (outs if isinstance(outs, tuple) else [outs]) if each is not None]
    if (not case.smooth and case.dtype != torch.float64) or not torch.is_grad_enabled():
        return outs
    upstream = torch.Generator().manual_seed(0)
    loss = sum((each * torch.randint(-2, 3, each.shape, generator=upstream).to(each)).sum() for each in outs)
    return [*outs, *torch.autograd.grad(loss, leaves, materialize_grads=True)]


def run(seed, device):
    case = Case(seed, device)
    ours, theirs = getattr(case, case.pick(*KINDS))()
    if case.random.random() < 0.15:
        pattern = spoil(case)
        with pytest.raises((IndexError, TypeError, ValueError), match=pattern):
            ours(case.x, case.weight, case.edge_index, case.batch)
        return
    expected = evaluate(case, theirs, case.modules[1], torch.float64)
    case.edge_index = case.pick(case.edge_index, case.edge_index.int())
    with torch.set_grad_enabled(case.pick(False, True, True, True)):
        found = evaluate(case, ours, case.modules[0], case.dtype)
        expected = expected if torch.is_grad_enabled() else expected[: len(found)]
    scale = max(
        [1.0]
        + [
            float(each.detach().nan_to_num().abs().max())
            for each in expected
            if each.is_floating_point() and each.numel()
        ]
    )
    if scale > 1000 and case.dtype == torch.float16:  # an intermediate may overflow, as it does in PyG
        return
    for mine, other in zip(found, expected, strict=True):
        if other.is_floating_point():
            assert mine.dtype == case.dtype and mine.isfinite().all()
            # PyG's weight gradients are NaN at a node of degree 0.
            mine, other = mine.double().where(other.isfinite(), 0), other.nan_to_num(0, 0, 0)
        torch.testing.assert_close(mine, other, rtol=0, atol=TOLERANCE[case.dtype] * scale)


@pytest.mark.parametrize("part", range(PARTS))
def test_random_cases(request, device, launches, part):
    count = request.config.getoption("--fuzz")
    for seed in range(count * part // PARTS, count * (part + 1) // PARTS):
        try:
            run(seed, device)
        except BaseException as error:
            error.add_note(f"The seed was {seed}.")
            raise
    assert {"spmm", "extremum"} <= set(launches)
