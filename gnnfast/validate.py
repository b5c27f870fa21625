"""Compares gnnfast with PyG on a user's own model and batch."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_leaves, tree_map

from .graph import Graph
from .measure import race, table
from .nn.base import DropIn, without_gnnfast
from .swap import accelerate, become, report

# The largest difference allowed, as a share of the reference's largest magnitude. The two sides add in
# different orders, and PyG rounds half types after every addition.
TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
# Tensors are compared in parts of this many elements, so that the temporaries stay small.
CHUNK = 1 << 22


def relative_error(ours: Tensor | None, theirs: Tensor | None) -> tuple[float, float]:
    """How far `ours` is from `theirs`, and how far it may be. Integers, NaNs and infinities must be equal."""
    if ours is None or theirs is None or ours.shape != theirs.shape or ours.dtype != theirs.dtype:
        return 0.0 if ours is theirs else torch.inf, 0.0
    tolerance = TOLERANCE.get(ours.dtype, 0.0)
    wide = torch.promote_types(ours.dtype, torch.float32 if ours.is_floating_point() else torch.int64)
    error = size = 0.0
    parts = (each.detach().to_dense().reshape(-1).split(CHUNK) for each in (ours, theirs))
    for mine, other in zip(*parts, strict=True):
        if other.numel():
            mine, other = mine.to(other.device, wide), other.to(wide)
            equal = (mine == other) | (mine.isnan() & other.isnan())
            gaps = (mine - other).abs().masked_fill_(equal, 0).nan_to_num_(torch.inf, torch.inf)
            error, size = (
                max(error, float(gaps.max())),
                max(size, float(other.nan_to_num(0, 0, 0).abs().max())),
            )
    return 0.0 if error == 0 else error / size if size else torch.inf, tolerance


def outputs_and_gradients(call: Callable[[], Any], wrt: Mapping[str, Tensor]) -> dict[str, Tensor | None]:
    """The tensors that `call` returns, and the gradients of a fixed random combination of them."""
    outputs = [each for each in tree_leaves(call()) if isinstance(each, Tensor)]
    found: dict[str, Tensor | None] = {f"output {k}": each for k, each in enumerate(outputs)}
    roots, random = [each for each in outputs if each.requires_grad], torch.Generator().manual_seed(0)
    if roots and wrt:
        upstream = [torch.randn(each.shape, generator=random).to(each) for each in roots]
        grads = torch.autograd.grad(roots, list(wrt.values()), upstream, allow_unused=True)
        found.update({f"gradient of {name}": grad for name, grad in zip(wrt, grads, strict=True)})
    return found


@dataclass(frozen=True)
class Comparison:
    """The result of `check`. It is true if everything matched, and prints as a table."""

    errors: dict[str, tuple[float, float]]  # for each output and gradient: the error and its tolerance
    speedup: float  # PyG's time over gnnfast's, forward and backward
    layers: dict[str, str]  # as from `report`

    @property
    def ok(self) -> bool:
        return all(error <= tolerance for error, tolerance in self.errors.values())

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        rows = [
            [name, f"{e:.1e}", "ok" if e <= limit else "MISMATCH"] for name, (e, limit) in self.errors.items()
        ]
        layers = [f"{name or 'model'}: {verdict}" for name, verdict in self.layers.items()]
        return "\n".join(
            [table([["", "relative error", ""], *rows]), *layers, f"Speed-up: {self.speedup:.1f}x"]
        )


def check(model: Module, *args: Any, **kwargs: Any) -> Comparison:
    """Run model(*args, **kwargs) with PyG's layers and with gnnfast's; compare results and times.

    The model may hold either kind. It is copied, run in evaluation mode, and left as it was.

    >>> from torch_geometric.nn import GraphSAGE
    >>> check(GraphSAGE(4, 8, num_layers=2), torch.randn(3, 4), torch.tensor([[0, 1], [1, 2]])).ok
    True
    """
    ours = accelerate(copy.deepcopy(model)).eval()
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
    device = next((each.device for each in (*ours.parameters(), *tensors)), torch.device("cpu"))
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
        layers = report(ours, *args, **kwargs)  # this call also gives lazy parameters their values
        theirs = copy.deepcopy(ours)
        for layer in theirs.modules():
            if isinstance(layer, DropIn):
                become(layer, without_gnnfast(type(layer)))
        calls, results = {}, []
        for name, each, inputs in (
            ("gnnfast", ours, (args, kwargs)),
            ("PyG", theirs, tree_map(_for_pyg, (args, kwargs))),
        ):
            wrt = {**dict(each.named_parameters()), **{f"input {k}": x for k, x in enumerate(tensors)}}
            wrt = {key: value for key, value in wrt.items() if value.requires_grad}
            calls[name] = partial(_step, partial(each, *inputs[0], **inputs[1]), list(wrt.values()))
            with torch.random.fork_rng([device] if device.type == "cuda" else []):
                results.append(outputs_and_gradients(partial(each, *inputs[0], **inputs[1]), wrt))
        if not results[1]:
            raise ValueError("Expected the model to return a tensor, or a tuple, list or dict of tensors")
        times = race(calls, device, rounds=3)
    errors = {name: relative_error(results[0].get(name), value) for name, value in results[1].items()}
    return Comparison(errors, times["PyG"] / times["gnnfast"], layers)


def _step(call: Callable[[], Any], wrt: list[Tensor]) -> None:
    roots = [each for each in tree_leaves(call()) if isinstance(each, Tensor) and each.requires_grad]
    if roots and wrt:
        torch.autograd.grad(roots, wrt, [each.detach() for each in roots], allow_unused=True)


def _for_pyg(value: Any) -> Any:
    if isinstance(value, Graph) and value.edge_weight is not None:
        raise ValueError(
            "PyG takes no Graph: to check a weighted one, pass edge_index and edge_weight instead"
        )
    return value.edge_index if isinstance(value, Graph) else value
