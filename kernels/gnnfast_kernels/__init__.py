"""Numba kernels for sparse graph operations. They know buffers and sizes, and no autograd or PyG."""

import functools
import importlib
import warnings
from typing import Any

import torch
from torch import Tensor

from . import cpu


def backend(x: Tensor) -> Any:
    """The module with the kernels for x's device, or None. Each has the names of `cpu.__all__`."""
    return cpu if x.is_cpu else cuda_backend() if x.is_cuda else None


@functools.cache
def cuda_backend() -> Any:
    if torch.version.hip:
        return None
    try:
        importlib.import_module("numba_cuda")
        return importlib.import_module(".cuda", __name__)
    except (ImportError, AttributeError) as error:  # the latter from a NumPy too new for numba-cuda
        extra = "cu13" if (torch.version.cuda or "").startswith("13") else "cu12"
        warnings.warn(
            f"gnnfast is using torch's own operations on CUDA, which give the same results more slowly. "
            f"Install it with the extra [{extra}] for its kernels ({error}).",
            stacklevel=2,
        )
        return None
