"""Checks the indices and weights that callers pass, and says what is wrong with them."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex, Index

from gnnfast_kernels.buffers import ACCUMULATOR

from . import cache
from .edges import INDEX_DTYPES, Edges
from .route import DIRECT
from .streams import capturing


def as_index(index: Any, name: str, dims: int, device: torch.device | None = None) -> Tensor:
    """`index` as a plain int32 or int64 tensor: [E] if `dims` is 1, [2, E] if it is 2."""
    if type(index) is not Tensor:
        if isinstance(index, (EdgeIndex, Index)):
            index = index.as_tensor()
        elif not isinstance(index, Tensor):
            raise TypeError(f"Expected '{name}' to be an integer tensor, got {type(index).__name__}")
    if index.dtype not in INDEX_DTYPES or index.layout != torch.strided:
        raise ValueError(
            f"Expected '{name}' to be dense and of integer type, got {index.layout} {index.dtype}"
        )
    if index.dim() != dims or (dims == 2 and index.shape[0] != 2):
        expected = "two-dimensional with size '2' in the first dimension" if dims == 2 else "one-dimensional"
        raise ValueError(f"Expected '{name}' to be {expected}, got the shape {list(index.shape)}")
    if device is not None:
        check_device(index, name, device)
    return index if index.dtype.itemsize >= 4 else index.int()


def as_weight(weight: Any, edges: Edges) -> Tensor:
    """One real weight per edge, as [E]."""
    if not isinstance(weight, Tensor) or weight.is_complex() or weight.layout != torch.strided:
        got = f"{weight.layout} {weight.dtype}" if isinstance(weight, Tensor) else type(weight).__name__
        raise TypeError(f"Expected 'edge_weight' to be a dense real tensor, got {got}")
    index = edges.tensor
    count = index.shape[-1]
    if weight.shape != (count,):
        if weight.shape != (count, 1):
            raise ValueError(f"Expected 'edge_weight' to have the shape [{count}], got {list(weight.shape)}")
        weight = weight.squeeze(1)
    check_device(weight, "edge_weight", index.device)
    return weight


def check_device(tensor: Tensor, name: str, device: torch.device) -> None:
    if tensor.device != device:
        raise ValueError(
            f"Expected '{name}' on the device {device}, like the other inputs, got {tensor.device}"
        )


def check_features(x: Any, name: str = "x") -> None:
    if not isinstance(x, Tensor) or x.dtype not in ACCUMULATOR or x.layout != torch.strided:
        got = f"{x.layout} {x.dtype}" if isinstance(x, Tensor) else type(x).__name__
        raise TypeError(
            f"Expected '{name}' to be a dense float16, bfloat16, float32 or float64 tensor, got {got}"
        )


def edges_for(way: str, index: Any, ptr: Tensor | None = None, nodes: int = 0) -> Edges:
    """The edges of checked tensors, in the form that the route `way` works on."""
    if way == DIRECT and not capturing(index if ptr is None else ptr):
        return cache.lookup(index, ptr, nodes)
    return Edges(index, ptr)
