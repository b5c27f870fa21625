"""`gnnfast check`: validates every kernel and layer against PyG and the dense oracle on this machine."""

import copy
import platform
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numba
import torch
import torch_geometric
from torch import Tensor
from torch.nn import Module
from torch_geometric import utils
from tqdm import tqdm

from gnnfast_kernels.cpu import compiler, launch

from .. import Graph, accelerate, nn, scatter, scatter_max, segment, spmm
from ..measure import table
from ..nn.max_pool_sage import PygMaxPoolSAGEConv
from ..reference import DenseGCN, dense_adjacency
from ..route import DIRECT, route
from ..validate import TOLERANCE, outputs_and_gradients, relative_error
from .errors import UserError

# Enough to use every thread, with a hub and a graph that are long enough to be split.
NODES, EDGES, HUB, GRAPHS, WORDS = 1200, 12_000, 5000, 40, 300
# An odd width that is small enough for the short cut, and one that takes several tiles on any processor.
WIDTHS = 7, 464

# A case is a name, and two functions of the tensors that follow: ours and the reference.
Case = tuple[str, Callable[..., Any], Callable[..., Any], list[Tensor]]


def run(options: Namespace) -> None:
    device = options.device
    versions = {
        "Python": platform.python_version(),
        **{m.__name__: m.__version__ for m in (torch, torch_geometric, numba)},
    }
    print(", ".join(f"{name} {version}" for name, version in versions.items()))
    print(
        f"CPU {compiler.CPU_NAME}, {8 * launch.VECTOR_BYTES}-bit vectors, {torch.get_num_threads()} threads"
    )
    way = route(torch.zeros(1, device=device))
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
    print(
        f"Device {name}: " + ("gnnfast's kernels" if way == DIRECT else f"torch's operations, because {way}")
    )
    torch.manual_seed(options.seed)
    rows, failed = [["", "output error", "gradient error", "tolerance", ""]], 0
    for title, ours, theirs, inputs in tqdm(
        [*operations(device), *layers(device)], desc="Checking", leave=False
    ):
        errors = compare(ours, theirs, inputs)
        good = all(error <= tolerance for error, tolerance in errors.values())
        failed += not good
        worst = [
            max(e for key, (e, _) in errors.items() if key.startswith(kind))
            for kind in ("output", "gradient")
        ]
        tolerance = max(tolerance for _, tolerance in errors.values())
        rows.append([title, *(f"{each:.1e}" for each in (*worst, tolerance)), "ok" if good else "MISMATCH"])
    print(table(rows))
    if failed:
        raise UserError(f"{failed} of {len(rows) - 1} checks found a mismatch.")
    print(f"All {len(rows) - 1} checks passed.")


def compare(
    ours: Callable[..., Any], theirs: Callable[..., Any], inputs: list[Tensor]
) -> dict[str, tuple[float, float]]:
    results = []
    for function in ours, theirs:
        leaves = {f"input {k}": each.clone().requires_grad_() for k, each in enumerate(inputs)}
        layer = getattr(function, "func", None)
        wrt = {**leaves, **dict(layer.named_parameters() if isinstance(layer, Module) else ())}
        results.append(outputs_and_gradients(partial(function, *leaves.values()), wrt))
    return {name: relative_error(results[0].get(name), value) for name, value in results[1].items()}


def untidy_graph(device: torch.device) -> Tensor:
    """Directed, with a hub, duplicates, a few loops, and nodes without edges."""
    edge_index = torch.randint(NODES - 20, (2, EDGES))
    edge_index[1, :HUB] = 3
    edge_index[:, -20:] = torch.arange(20)
    repeated_loop = (edge_index[0] == edge_index[1]) & (torch.arange(EDGES) < EDGES - 20)
    return edge_index[:, ~repeated_loop].to(device)


def operations(device: torch.device) -> Iterator[Case]:
    edge_index = untidy_graph(device)
    (source, target), count = edge_index, edge_index.shape[1]
    ptr = torch.searchsorted(target.sort().values, torch.arange(NODES + 1, device=device))

    def by_pyg(x: Tensor, weight: Tensor | None = None, *, reduce: str) -> Tensor:
        wide = torch.promote_types(x.dtype, torch.float32)
        messages = x.to(wide)[source] if weight is None else weight.to(wide)[:, None] * x.to(wide)[source]
        return utils.scatter(messages, target, 0, NODES, reduce).to(x.dtype)

    def by_kernel(x: Tensor, weight: Tensor | None = None, *, reduce: str) -> Tensor:
        return spmm(Graph(edge_index, weight), x, reduce)

    for dtype in TOLERANCE if device.type != "mps" else list(TOLERANCE)[1:]:
        for width in WIDTHS if dtype == torch.float32 else WIDTHS[:1]:
            x, weight = torch.randn(NODES, width).to(device, dtype), torch.rand(count).to(device, dtype)
            label = f"{str(dtype).removeprefix('torch.')}, width {width}"
            for reduce, inputs in ("sum", [x, weight]), ("mean", [x]), ("max", [x]), ("min", [x]):
                if reduce in ("sum", "max") or dtype == torch.float32:
                    yield (
                        f"spmm {reduce}, {label}",
                        partial(by_kernel, reduce=reduce),
                        partial(by_pyg, reduce=reduce),
                        inputs,
                    )
    for width, reduce in product(WIDTHS, ("sum", "mean", "max", "min")):
        src = [torch.randn(count, width, device=device)]
        ours, theirs = (
            partial(f, index=target, dim_size=NODES, reduce=reduce) for f in (scatter, utils.scatter)
        )
        yield f"scatter {reduce}, width {width}", ours, theirs, src
        yield (
            f"segment {reduce}, width {width}",
            partial(segment, ptr=ptr, reduce=reduce),
            partial(utils.scatter, index=target.sort().values, dim_size=NODES, reduce=reduce),
            src,
        )
    yield (
        "scatter_max",
        partial(scatter_max, index=source % 2),
        partial(_halves_max, odd=source % 2 == 1),
        src,
    )


def _halves_max(src: Tensor, odd: Tensor) -> list[Tensor]:
    return list(torch.stack([src.masked_fill(mask[:, None], -torch.inf) for mask in (odd, ~odd)]).max(dim=1))


def layers(device: torch.device) -> Iterator[Case]:
    pyg, edge_index, width = torch_geometric.nn, untidy_graph(device), WIDTHS[0]
    x, weight = torch.randn(NODES, width, device=device), torch.rand(edge_index.shape[1], device=device)
    batch = torch.randint(-GRAPHS, GRAPHS, (NODES,), device=device).clamp(min=0).sort().values
    words = (torch.rand(NODES, WORDS, device=device) < 0.02).float()

    def pair(name: str, theirs: Module, inputs: list[Tensor], **fixed: Any) -> Case:
        ours = accelerate(copy.deepcopy(theirs))
        fixed = {"edge_index": edge_index, **fixed}
        return name, partial(ours.to(device), **fixed), partial(theirs.to(device), **fixed), inputs

    yield pair("GCNConv", pyg.GCNConv(width, 16), [x])
    yield pair("GCNConv, weighted", pyg.GCNConv(width, 4, improved=True), [x], edge_weight=weight)
    yield pair("GCNConv, sparse features", pyg.GCNConv(WORDS, 16), [], x=words)
    for aggr in "mean", "max", ["sum", "min"]:
        yield pair(f"SAGEConv {aggr}", pyg.SAGEConv(width, 16, aggr), [x])
    wide = torch.randn(NODES, WIDTHS[1], device=device)
    yield pair("SAGEConv mean, wide", pyg.SAGEConv(WIDTHS[1], 16), [wide])
    for aggr in "max", "min":
        yield pair(f"SAGEConv {aggr}, constant input", pyg.SAGEConv(width, 16, aggr), [], x=x)
    yield pair("SAGEConv mean, sparse features", pyg.SAGEConv(WORDS, 16), [], x=words)
    yield pair("MaxPoolSAGEConv", PygMaxPoolSAGEConv(width, 16), [x])
    # Scores that are far apart, so that rounding cannot change their order.
    pool = pyg.TopKPooling(width, 0.6).to(device)
    along = pool.select.weight.detach() / pool.select.weight.detach().norm()
    spread = x - x @ along.T @ along + (torch.randperm(NODES, device=device)[:, None] / NODES - 0.5) * along
    yield pair("TopKPooling", pool, [spread], batch=batch, edge_attr=weight)
    for name in "global_add_pool", "global_mean_pool", "global_max_pool":
        yield name, partial(getattr(nn, name), batch=batch), partial(getattr(pyg, name), batch=batch), [x]
    dense, twin = DenseGCN(width, 16, 4).to(device), nn.SparseGCN(width, 16, 4).to(device)
    twin.load_state_dict(dense.state_dict())
    oracle = partial(dense, adjacency=dense_adjacency(edge_index, NODES))
    yield "GCN against the dense oracle", partial(twin, adjacency=edge_index), oracle, [x]
