"""Sparse kernels and drop-in layers for PyTorch Geometric."""

from . import nn, reference
from .cache import clear_cache
from .graph import Graph
from .ops.scatter import scatter, scatter_max, segment
from .ops.spmm import spmm
from .swap import accelerate, report
from .validate import check

__all__ = [
    "Graph",
    "accelerate",
    "check",
    "clear_cache",
    "nn",
    "reference",
    "report",
    "scatter",
    "scatter_max",
    "segment",
    "spmm",
]
