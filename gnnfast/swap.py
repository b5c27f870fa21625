"""Swaps gnnfast's layers into an existing model, and reports which of them run on the kernels."""

from typing import Any

import torch
from torch.nn import Module
from torch_geometric.nn import MessagePassing

from .nn import GCNConv, MaxPoolSAGEConv, SAGEConv, TopKPooling
from .nn.base import Layer

REPLACEMENTS = {layer.pyg_class: layer for layer in (GCNConv, MaxPoolSAGEConv, SAGEConv, TopKPooling)}


def accelerate[Model: Module](model: Model) -> Model:
    """Turn every PyG GCNConv, SAGEConv and TopKPooling in `model` into gnnfast's, and return `model`.

    The modules stay the same objects, so parameters, optimisers, hooks and sharing are unaffected.
    Subclasses of those layers are left alone.

    >>> from torch_geometric.nn import GCN
    >>> type(accelerate(GCN(8, 8, num_layers=1)).convs[0]).__module__
    'gnnfast.nn.gcn'
    """
    if not isinstance(model, Module):
        raise TypeError(f"Expected a torch.nn.Module, got {type(model).__name__}")
    for module in model.modules():
        if type(module) in REPLACEMENTS:
            become(module, REPLACEMENTS[type(module)])
    return model


def become(module: Module, cls: type[Module]) -> None:
    """Change a layer's class between PyG's and ours."""
    # PyG binds one of its class's own `propagate` functions to a layer that is or has been explained.
    bound = getattr(vars(module).get("propagate"), "__func__", None)
    own = [getattr(type(module), name, None) for name in ("_orig_propagate", "_jinja_propagate")]
    module.__class__ = cls
    if bound is not None and bound in own:
        module.propagate = MessagePassing.propagate.__get__(module)
        if issubclass(cls, Layer):
            del module.propagate


def report(model: Module, *args: Any, **kwargs: Any) -> dict[str, str]:
    """For each graph layer in `model`, by name: "kernels", or why it does not run on them.

    Given the model's inputs, it makes one call without gradients and judges what each layer receives.

    >>> report(SAGEConv(8, 8, aggr="median"))
    {'': 'the aggregation median has no kernel, or is hooked'}
    """
    verdicts, layers = {}, {}
    for name, module in model.named_modules():
        if isinstance(module, Layer):
            verdicts[name], layers[module] = module.why_not() or "kernels", name
        elif type(module) in REPLACEMENTS:
            verdicts[name] = "it is PyG's layer; call gnnfast.accelerate(model)"
        elif isinstance(module, tuple(REPLACEMENTS)):
            verdicts[name] = f"{type(module).__name__} subclasses PyG's layer; subclass gnnfast's instead"
        elif isinstance(module, MessagePassing):
            verdicts[name] = f"gnnfast has no {type(module).__name__}"

    def judge(layer: Layer, args: Any, kwargs: Any) -> None:
        verdicts[layers[layer]] = layer.why_not(*args, **kwargs) or verdicts[layers[layer]]

    if args or kwargs:
        handles = [layer.register_forward_pre_hook(judge, with_kwargs=True) for layer in layers]
        modes = {module: module.training for module in model.modules()}
        try:
            with torch.no_grad():
                model.eval()(*args, **kwargs)  # so that running statistics stay as they are
        finally:
            for handle in handles:
                handle.remove()
            for module, training in modes.items():
                module.training = training
    return verdicts
