"""Tiles: short runs of a row that are held in vector registers, for the CPU and for CUDA.

Inside a kernel a tile behaves like a small NumPy array. It has arithmetic, comparisons and `where`,
and scalars broadcast. It is `count` LLVM vectors of `lanes` elements. The last vector is read at the
run-time offset `tail` and may overlap the one before it. That covers any width without masked
accesses, which many processors lack or run slowly.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, type_callable

from . import halves
from .buffers import BFLOAT16, FLOAT16

INT32 = ir.IntType(32)


class Shape(NamedTuple):
    """How a kernel covers a row."""

    lanes: int  # elements in a vector
    vectors: int  # vectors in a tile
    whole: bool  # whether one tile covers the row
    streams: bool = False  # whether stores bypass the cache; they must then be aligned


class Tile(types.Type):
    def __init__(self, element: types.Type, shape: Shape) -> None:
        self.element, self.shape = element, shape
        super().__init__(f"Tile({element}, {tuple(shape)})")


def register_model(extending: Any) -> None:
    """Tell a Numba target how tiles are laid out. Each target has its own `extending` module."""

    @extending.register_model(Tile)
    class TileModel(extending.models.PrimitiveModel):
        def __init__(self, manager: Any, tile: Tile) -> None:
            element = manager.lookup(tile.element).get_value_type()
            vector = ir.VectorType(element, tile.shape.lanes)
            super().__init__(manager, tile, ir.ArrayType(vector, tile.shape.vectors))


def vectors_of(context: Any, builder: Any, value: Any, kind: types.Type, tile: Tile) -> list[Any]:
    """The LLVM vectors of a tile, or of a scalar broadcast to one."""
    if isinstance(kind, Tile):
        return cgutils.unpack_tuple(builder, value)
    scalar = context.cast(builder, value, kind, tile.element)
    vector = ir.VectorType(scalar.type, tile.shape.lanes)(ir.Undefined)
    vector = builder.insert_element(vector, scalar, INT32(0))
    spread = builder.shuffle_vector(vector, vector, ir.VectorType(INT32, tile.shape.lanes)(None))
    return [spread] * tile.shape.vectors


def elementwise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """The code generator that applies emit(builder, *vectors) to each vector of its operands."""

    def generate(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
        tile = [kind for kind in signature.args if isinstance(kind, Tile)][-1]
        pairs = zip(values, signature.args, strict=True)
        operands = [vectors_of(context, builder, value, kind, tile) for value, kind in pairs]
        return cgutils.pack_array(builder, [emit(builder, *each) for each in zip(*operands, strict=True)])

    return generate


def define_operator(functions: Sequence[Any], emit: Callable[..., Any], compares: bool = False) -> None:
    def typer(left: types.Type, right: types.Type) -> Tile | None:
        tile = left if isinstance(left, Tile) else right
        if not isinstance(tile, Tile):
            return None
        return Tile(types.boolean, tile.shape) if compares else tile

    for function in functions:
        type_callable(function)(lambda _: typer)
        for operands in (Tile, Tile), (Tile, types.Number), (types.Number, Tile):
            lower_builtin(function, *operands)(elementwise(emit))


define_operator([operator.add, operator.iadd], lambda b, x, y: b.fadd(x, y, flags=["contract"]))
define_operator([operator.mul, operator.imul], lambda b, x, y: b.fmul(x, y, flags=["contract"]))
define_operator([operator.truediv], lambda b, x, y: b.fdiv(x, y))
define_operator([operator.or_], lambda b, x, y: b.or_(x, y))
define_operator([operator.and_], lambda b, x, y: b.and_(x, y))
define_operator([operator.gt], lambda b, x, y: b.fcmp_ordered(">", x, y), compares=True)
define_operator([operator.ge], lambda b, x, y: b.fcmp_ordered(">=", x, y), compares=True)
define_operator([operator.eq], lambda b, x, y: b.fcmp_ordered("==", x, y), compares=True)
define_operator([operator.ne], lambda b, x, y: b.fcmp_unordered("!=", x, y), compares=True)


@intrinsic
def where(_: Any, mask: Tile, yes: types.Type, no: types.Type) -> Any:
    tile = yes if isinstance(yes, Tile) else no
    return tile(mask, yes, no), elementwise(lambda builder, *vectors: builder.select(*vectors))


@intrinsic
def differs(_: Any, left: Tile, right: Tile) -> Any:
    """Like !=, but false where either side is NaN."""
    emit = elementwise(lambda builder, x, y: builder.fcmp_ordered("!=", x, y))
    return Tile(types.boolean, left.shape)(left, right), emit


@intrinsic
def with_nans(_: Any, tile: Tile, source: Tile) -> Any:
    """`tile`, with NaN wherever `source` has one."""

    def emit(builder: Any, vector: Any, other: Any) -> Any:
        bits = ir.VectorType(ir.IntType(tile.element.bitwidth), tile.shape.lanes)
        ones = builder.sext(builder.fcmp_unordered("uno", other, other), bits)
        return builder.bitcast(builder.or_(builder.bitcast(vector, bits), ones), vector.type)

    return tile(tile, source), elementwise(emit)


@intrinsic
def add_up(_: Any, tile: Tile) -> Any:
    """The sum of a tile's elements, in a fixed order."""

    def generate(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
        total = functools.reduce(builder.fadd, cgutils.unpack_tuple(builder, values[0]))
        while (half := total.type.count // 2) > 0:
            halves = [ir.VectorType(INT32, half)([INT32(k + i) for i in range(half)]) for k in (0, half)]
            total = builder.fadd(*[builder.shuffle_vector(total, total, each) for each in halves])
        return builder.extract_element(total, INT32(0))

    return tile.element(tile), generate


@intrinsic
def given(_: Any, pointer: types.Type) -> Any:
    """Whether the kernel was passed a tensor for `pointer`."""
    return types.boolean(pointer), lambda c, builder, s, values: cgutils.is_not_null(builder, values[0])


class TileOps(NamedTuple):
    """The operations that depend on the tile's shape or on the processor."""

    full: Any  # full(pointer, value): a tile of `value`, of the type that `load` gives for `pointer`
    load: Any  # load(pointer, offset, tail): half types widen to float32
    store: Any  # store(pointer, offset, tail, tile)
    rounded: Any  # rounded(pointer, tile): the tile as it would be after a store and a load
    where: Any = where
    differs: Any = differs
    with_nans: Any = with_nans
    add_up: Any = add_up
    given: Any = given


def tile_ops(shape: Shape, float16: halves.Codec, aligned: bool) -> TileOps:
    """Build them for a shape. `aligned` promises that each vector starts at a multiple of its size."""
    codecs = {FLOAT16: float16, BFLOAT16: halves.BFLOAT16}

    def tile_for(pointer: types.CPointer) -> Tile:
        return Tile(types.float32 if pointer.dtype in codecs else pointer.dtype, shape)

    def codec(pointer: types.CPointer) -> halves.Codec:
        return codecs.get(pointer.dtype, halves.UNCHANGED)

    def alignment(pointer: types.CPointer, aligned: bool) -> int:
        return pointer.dtype.bitwidth // 8 * (shape.lanes if aligned else 1)

    def addresses(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> list[Any]:
        pointer, offset, tail = values[:3]
        vector = ir.VectorType(context.get_value_type(signature.args[0].dtype), shape.lanes)
        start = builder.gep(pointer, [offset])
        steps = [offset.type(k * shape.lanes) for k in range(shape.vectors - 1)]
        steps.append(tail if shape.vectors > 1 else offset.type(0))
        return [builder.bitcast(builder.gep(start, [step]), vector.as_pointer()) for step in steps]

    @intrinsic
    def full(_: Any, pointer: types.CPointer, value: types.Type) -> Any:
        tile = tile_for(pointer)

        def generate(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
            return cgutils.pack_array(builder, vectors_of(context, builder, values[1], value, tile))

        return tile(pointer, value), generate

    @intrinsic
    def load(_: Any, pointer: types.CPointer, offset: types.Type, tail: types.Type) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
            places = addresses(context, builder, signature, values)
            stored = [builder.load(place, align=alignment(pointer, aligned)) for place in places]
            return cgutils.pack_array(builder, [codec(pointer).widen(builder, each) for each in stored])

        return tile_for(pointer)(pointer, types.int64, types.int64), generate

    @intrinsic
    def store(_: Any, pointer: types.CPointer, offset: types.Type, tail: types.Type, tile: Tile) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> None:
            places = addresses(context, builder, signature, values)
            for place, vector in zip(places, cgutils.unpack_tuple(builder, values[3]), strict=True):
                align = alignment(pointer, aligned or shape.streams)
                written = builder.store(codec(pointer).narrow(builder, vector), place, align=align)
                if shape.streams:
                    written.set_metadata("nontemporal", builder.module.add_metadata([INT32(1)]))

        return types.void(pointer, types.int64, types.int64, tile_for(pointer)), generate

    @intrinsic
    def rounded(_: Any, pointer: types.CPointer, tile: Tile) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
            widen, narrow = codec(pointer)
            vectors = cgutils.unpack_tuple(builder, values[1])
            return cgutils.pack_array(builder, [widen(builder, narrow(builder, each)) for each in vectors])

        return tile(pointer, tile), generate

    return TileOps(full, load, store, rounded)
