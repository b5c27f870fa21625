"""What every layer shares: knowing when its parts can be bypassed, and turning back into PyG's layer."""

from typing import TYPE_CHECKING, Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch.nn import Module
from torch.nn.modules import module as _module

LINEAR_TYPES = (torch_geometric.nn.Linear, torch.nn.Linear)


def untouched(module: Any) -> bool:
    """Whether calling a module would run its class's `forward` and nothing else."""
    state = module.__dict__
    return not (
        state["_forward_hooks"]
        or state["_forward_pre_hooks"]
        or state["_backward_hooks"]
        or state["_backward_pre_hooks"]
        or "forward" in state
        or _module._global_forward_hooks
        or _module._global_forward_pre_hooks
        or _module._global_backward_hooks
        or _module._global_backward_pre_hooks
    )


def parameters_of(linear: Any, x: Tensor) -> tuple[Tensor, Tensor | None] | None:
    """The weight and bias of a Linear, if they may be applied to the matrix `x` in place of calling it.

    They may not if it is lazy, hooked, pruned or replaced, under autocast, or if the call would fail.
    """
    if type(linear) not in LINEAR_TYPES or not untouched(linear):
        return None
    weight, bias = linear._parameters.get("weight"), linear._parameters.get("bias", False)
    if (
        weight is None
        or bias is False
        or x.dim() != 2
        or weight.dtype != x.dtype
        or weight.device != x.device
    ):
        return None
    return None if torch._C._is_any_autocast_enabled() else (weight, bias)


def check_width(x: Tensor, expected: int) -> None:
    if x.shape[-1] != expected:
        raise ValueError(f"Expected features of width {expected}, got the shape {list(x.shape)}")


class Layer(Module):
    """A layer that can say why a call would not run on the kernels."""

    if TYPE_CHECKING:  # PyG's constructors set the attributes

        def __getattr__(self, name: str) -> Any: ...

    def why_not(self, *args: Any, **kwargs: Any) -> str | None:
        """Why a call with these arguments, or with none any call, would not run on the kernels; or None."""
        raise NotImplementedError


class DropIn(Layer):
    """A subclass of the PyG layer `pyg_class`."""

    pyg_class: Any

    def __prepare_scriptable__(self) -> Module:
        """TorchScript cannot call the kernels, so it gets PyG's layer with the same parameters."""
        twin = object.__new__(without_gnnfast(type(self)))
        twin.__dict__.update(self.__getstate__())
        twin.__dict__.pop("propagate", None)
        if isinstance(twin, torch_geometric.nn.MessagePassing):
            twin.inspector = torch_geometric.inspector.Inspector(type(twin))
            twin.inspector._signature_dict = self.inspector._signature_dict
            twin._set_jittable_templates()
        return twin


def without_gnnfast(cls: type) -> Any:
    """`cls`, with PyG's layer in the place of ours among its ancestors."""
    if not issubclass(cls, DropIn):
        return cls
    if "pyg_class" in vars(cls):
        return cls.pyg_class
    own = {name: value for name, value in vars(cls).items() if not name.endswith(("_propagate", "__dict__"))}
    return type(
        cls.__name__, tuple(map(without_gnnfast, cls.__bases__)), {**own, "__qualname__": cls.__qualname__}
    )
