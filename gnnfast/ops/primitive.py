"""Gives each primitive operation its three routes from one definition."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import cache
from ..edges import Edges, Matrix
from ..inputs import as_index
from ..route import DIRECT, REGISTERED, readable, route
from ..streams import capturing
from ..structure import Structure

_MATRIX_SCHEMA = (
    "Tensor? index, Tensor? ptr, SymInt rows, SymInt cols, "
    "bool flip, bool skip_loops, float fill, bool inherit, str norm, bool transposed"
)
_MATRIX_FIELDS = len(Matrix._fields) + 1


class Primitive(torch.autograd.Function):
    """An operation on a matrix and further inputs, of which the first is a tensor.

    Its `gradients` call primitives, never kernels, so that they can be differentiated in turn.
    """

    inputs: str  # in the language of torch's operator schemas
    outputs = "Tensor"
    kernel: Callable[..., Any]  # (matrix, *inputs) on the kernels; the matrix's edges are a Structure
    plain: Callable[..., Any]  # (matrix, *inputs) in torch's own operations
    fake: Callable[..., Any]  # (matrix, *inputs): empty tensors of the right shapes
    saved: Callable[..., Sequence[Tensor | None]]  # (ctx, inputs, output): what `gradients` needs
    # (matrix, saved, needed, grad), one per input. If it is None, `plain` runs when a gradient is needed.
    gradients: Callable[..., tuple[Tensor | None, ...]] | None = None


def bare_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply` without its Python wrapper, which only serves torch.func. For the DIRECT route."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


def take_state(ctx: Any) -> Any:
    """`ctx.state`, which then goes with the saved tensors, so that a loss that is kept holds no graph."""
    state = ctx.state
    if not torch._C._autograd._get_current_graph_task_keep_graph():
        del ctx.state
    return state


def define(name: str, primitive: type[Primitive]) -> Callable[..., Any]:
    """Register the operator gnnfast::`name`, and return the function that takes the right route."""
    kernel, plain, gradients = primitive.kernel, primitive.plain, primitive.gradients

    def forward(ctx: Any, matrix: Matrix, *inputs: Any) -> Any:
        output = kernel(matrix, *inputs)
        ctx.state = matrix
        ctx.save_for_backward(*primitive.saved(ctx, inputs, output))
        return output

    def backward(ctx: Any, grad: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
        assert gradients is not None
        saved = ctx.saved_tensors
        return None, *gradients(take_state(ctx), saved, ctx.needs_input_grad[1:], grad)

    primitive.forward, primitive.backward = staticmethod(forward), staticmethod(backward)  # type: ignore[method-assign]
    apply, operator = bare_apply(primitive), _register(name, primitive)

    def call(matrix: Matrix, *inputs: Any) -> Any:
        way = route(*inputs)
        differentiates = False
        if torch.is_grad_enabled():
            for each in inputs:
                if each is not None and getattr(each, "requires_grad", False):
                    differentiates = True
        if gradients is not None or not differentiates:
            # A replay of a CUDA graph may find other values in a plain index, and cannot check them.
            if way == DIRECT and (type(matrix.edges) is Structure or not capturing(inputs[0])):
                if type(matrix.edges) is not Structure:
                    matrix = matrix._replace(
                        edges=_structure(matrix.edges.index, matrix.edges.ptr, matrix.rows)
                    )
                return apply(matrix, *inputs) if differentiates else kernel(matrix, *inputs)
            if way == REGISTERED:
                return operator(*inputs, matrix.edges.index, matrix.edges.ptr, *matrix[1:])
        if readable(matrix.edges.tensor):
            matrix.check()
        return plain(matrix, *inputs)

    return call


def _structure(index: Tensor | None, ptr: Tensor | None, nodes: int) -> Structure:
    if index is not None:
        index = as_index(index, "index", 2 if ptr is None and index.dim() == 2 else 1)
        graph = cache.graphs.get(index.data_ptr())
        if graph is not None and ptr is None and index.is_set_to(graph.tensor):
            return graph
    if ptr is not None:
        ptr = as_index(ptr, "ptr", 1, None if index is None else index.device)
    return cache.lookup(index, ptr, nodes)


def _register(name: str, primitive: type[Primitive]) -> Any:
    def run(*arguments: Any) -> Any:
        index, ptr, *form = arguments[-_MATRIX_FIELDS:]
        structure = _structure(index, ptr, form[0])
        return primitive.kernel(Matrix(structure, *form), *arguments[:-_MATRIX_FIELDS])

    def fake(*arguments: Any) -> Any:
        index, ptr, *form = arguments[-_MATRIX_FIELDS:]
        return primitive.fake(Matrix(Edges(index, ptr), *form), *arguments[:-_MATRIX_FIELDS])

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        index, ptr, *ctx.form = inputs[-_MATRIX_FIELDS:]
        ctx.save_for_backward(index, ptr, *primitive.saved(ctx, inputs[:-_MATRIX_FIELDS], output))

    def backward(ctx: Any, grad: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
        assert primitive.gradients is not None
        index, ptr, *saved = ctx.saved_tensors
        grads = primitive.gradients(Matrix(Edges(index, ptr), *ctx.form), saved, ctx.needs_input_grad, grad)
        return *grads, *[None] * _MATRIX_FIELDS

    schema = f"({primitive.inputs}, {_MATRIX_SCHEMA}) -> {primitive.outputs}"
    # Looking a structure up waits for the device, which a CUDA graph cannot record.
    tags = (torch.Tag.cudagraph_unsafe,)
    operator = torch.library.custom_op(f"gnnfast::{name}", run, mutates_args=(), schema=schema, tags=tags)
    operator.register_fake(fake)
    if primitive.gradients is not None:
        operator.register_autograd(backward, setup_context=setup_context)
    return getattr(torch.ops.gnnfast, name).default


def operand(structure: Any, tensor: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """`tensor` as a kernel may read it. This is the last check before one does."""
    if tensor.shape != shape or tensor.dtype != dtype or tensor.device != structure.device:
        raise ValueError(
            f"Expected a {dtype} tensor of shape {list(shape)} on {structure.device}, "
            f"got {tensor.dtype} of shape {list(tensor.shape)} on {tensor.device}"
        )
    return structure.kernels.ready(tensor)
