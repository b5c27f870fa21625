"""Decides whether an operation runs on the kernels, on registered operators or on torch's own."""

from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _has_storage, _is_tracing, _len_torch_dispatch_stack
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.nn import Parameter

from gnnfast_kernels import backend, cuda_backend

from .streams import capturing

# The kernels, called directly.
DIRECT = "direct"
# The kernels behind registered operators, which compilers and dispatch modes can see.
REGISTERED = "registered"
# Any other route is torch's own operations, and its value says why.
KERNELS = (DIRECT, REGISTERED)


def route(x: Tensor, *others: Any) -> str:
    """The route for an operation on these values."""
    if _are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return "torch.func or forward-mode differentiation is active"
    if is_compiling():
        if _is_exporting():
            return "the model is being exported"
        return REGISTERED if x.is_cpu or (x.is_cuda and _has_cuda_kernels()) else "the device has no kernels"
    if _is_tracing():
        return "torch.jit.trace is active"
    for each in x, *others:
        kind = type(each)
        if kind is Tensor or kind is Parameter:
            if not _has_storage(each):
                return "gradients are batched"
        elif each is not None and isinstance(each, Tensor):
            # torch 2.10 traces a compiled backward with these, and does not say that it is compiling.
            traced = kind in (FakeTensor, FunctionalTensor) and backend(x) is not None
            return REGISTERED if traced else f"an input is a {kind.__name__}"
    if backend(x) is None:
        return f"there are no kernels for the device {x.device.type}"
    return REGISTERED if _len_torch_dispatch_stack() else DIRECT


def readable(x: Tensor) -> bool:
    """Whether x has values, and looking at them would not be recorded in a trace."""
    return not (is_compiling() or _is_tracing() or _len_torch_dispatch_stack() or x.is_meta or capturing(x))


@torch.compiler.assume_constant_result
def _is_exporting() -> bool:
    return torch.compiler.is_exporting()  # traced, it is true under torch.compile as well in torch 2.10


@torch.compiler.assume_constant_result
def _has_cuda_kernels() -> bool:
    return cuda_backend() is not None
