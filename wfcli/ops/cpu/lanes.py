"""Vectors of 16 numbers for numba kernels.

LLVM will not vectorise a search that carries indices, so kernels use explicit vectors. LLVM maps
them to the processor's registers: one AVX-512 register, two of AVX2, four of NEON.

`+`, `-` and `*` work lane by lane, and a scalar operand is broadcast to every lane. A comparison
returns an integer mask with one bit per lane. Nothing is fused or reordered, so results equal scalar
float32 arithmetic. Loads and stores take a C-contiguous array and a flat offset, and check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import lower_builtin, models, register_model, type_callable

WIDTH = 16
_BOOL = ir.IntType(1)
_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
# Callers do not pass an intrinsic's first parameter, contrary to numba's annotations.
intrinsic: Callable[..., Any] = extending.intrinsic


class Lanes(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, _make_vector_type(manager.lookup(lanes.dtype).get_value_type()))


def _make_vector_type(element: ir.Type) -> ir.VectorType:
    return ir.VectorType(element, WIDTH)


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(_make_vector_type(scalar.type), ir.Undefined)
    first = builder.insert_element(empty, scalar, _INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(_make_vector_type(_INT32), None))


def _find_lanes_type(*operands: types.Type) -> Lanes | None:
    return next((operand for operand in operands if isinstance(operand, Lanes)), None)


def _emit_vectors(context: Any, builder: Any, numba_types: Any, values: Any) -> list[Any]:
    dtype = next(numba_type.dtype for numba_type in numba_types if isinstance(numba_type, Lanes))
    return [
        value
        if isinstance(numba_type, Lanes)
        else _emit_broadcast(builder, context.cast(builder, value, numba_type, dtype))
        for numba_type, value in zip(numba_types, values, strict=True)
    ]


def _is_float(vector: Any) -> bool:
    return not isinstance(vector.type.element, ir.IntType)


def _emit_comparison(builder: Any, symbol: str, left: Any, right: Any) -> Any:
    return (builder.fcmp_ordered if _is_float(left) else builder.icmp_signed)(symbol, left, right)


def _emit_selection(builder: Any, symbol: str, left: Any, right: Any) -> Any:
    return builder.select(_emit_comparison(builder, symbol, left, right), left, right)


def _define_operator(function: Any, emit: Callable[..., Any], result: types.Type | None = None) -> None:
    @type_callable(function)
    def infer_type(context: Any) -> Any:
        return lambda left, right: _find_lanes_type(left, right) and (result or _find_lanes_type(left, right))

    def lower_operator(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_emit_vectors(context, builder, signature.args, values))

    for operands in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *operands)(lower_operator)


def _make_arithmetic_emitter(name: str) -> Callable[..., Any]:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        instruction = f"f{name}" if _is_float(left) else name
        return getattr(builder, instruction)(left, right)

    return emit


def _make_comparison_emitter(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        bits = builder.bitcast(_emit_comparison(builder, symbol, left, right), ir.IntType(WIDTH))
        return builder.zext(bits, _INT64)

    return emit


for _function, _name in ((operator.add, "add"), (operator.sub, "sub"), (operator.mul, "mul")):
    _define_operator(_function, _make_arithmetic_emitter(_name))
for _function, _name in ((operator.lt, "<"), (operator.le, "<="), (operator.eq, "==")):
    _define_operator(_function, _make_comparison_emitter(_name), types.int64)


def _define_selection(symbol: str) -> Any:
    def infer_signature(typing: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _emit_selection(builder, symbol, *_emit_vectors(context, builder, signature.args, values))

        return (left if isinstance(left, Lanes) else right)(left, right), emit

    return intrinsic(infer_signature)


def _define_reduction(symbol: str) -> Any:
    def infer_signature(typing: Any, lanes: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            vector = values[0]
            for step in (8, 4, 2, 1):
                partners = ir.Constant(_make_vector_type(_INT32), [lane ^ step for lane in range(WIDTH)])
                vector = _emit_selection(
                    builder, symbol, vector, builder.shuffle_vector(vector, vector, partners)
                )
            return builder.extract_element(vector, _INT32(0))

        return lanes.dtype(lanes), emit

    return intrinsic(infer_signature)


minimum = _define_selection("<")
maximum = _define_selection(">")
reduce_min = _define_reduction("<")
reduce_max = _define_reduction(">")


def _emit_address(context: Any, builder: Any, numba_type: Any, array: Any, offset: Any) -> Any:
    element = builder.gep(context.make_array(numba_type)(context, builder, array).data, [offset])
    return builder.bitcast(element, _make_vector_type(context.get_value_type(numba_type.dtype)).as_pointer())


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_emit_address(context, builder, array, *values), align=4)

    return Lanes(array.dtype)(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _emit_address(context, builder, array, *values[:2]), align=4)

    return types.void(array, types.intp, Lanes(array.dtype)), emit


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Start to load the cache line of one element, for writing."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_emit_address(context, builder, array, *values), ir.IntType(8).as_pointer())
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
        builder.call(function, [address, _INT32(1), _INT32(3), _INT32(1)])

    return types.void(array, types.intp), emit


@intrinsic
def broadcast(typing: Any, scalar: Any) -> Any:
    return Lanes(scalar)(scalar), lambda context, builder, signature, values: _emit_broadcast(
        builder, values[0]
    )


@intrinsic
def where(typing: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        condition = builder.bitcast(builder.trunc(values[0], ir.IntType(WIDTH)), _make_vector_type(_BOOL))
        return builder.select(condition, *_emit_vectors(context, builder, signature.args[1:], values[1:]))

    return (if_true if isinstance(if_true, Lanes) else if_false)(types.int64, if_true, if_false), emit


@intrinsic
def sqrt(typing: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = ir.FunctionType(values[0].type, [values[0].type])
        function = builder.module.declare_intrinsic(f"llvm.sqrt.v{WIDTH}f32", fnty=function_type)
        return builder.call(function, values)

    return lanes(lanes), emit


@intrinsic
def pack_keys(typing: Any, distances: Any, tags: Any) -> Any:
    """Return int64 keys that order by distance, then by unsigned tag. Distances sort as their bits do."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        low = values[1] if isinstance(tags, Lanes) else _emit_broadcast(builder, values[1])
        high = builder.bitcast(values[0], _make_vector_type(_INT32))
        pairs = [lane + half for lane in range(WIDTH) for half in (0, WIDTH)]
        halves = builder.shuffle_vector(low, high, ir.Constant(ir.VectorType(_INT32, 2 * WIDTH), pairs))
        return builder.bitcast(halves, _make_vector_type(_INT64))

    return Lanes(types.int64)(distances, tags if isinstance(tags, Lanes) else types.int32), emit


@intrinsic
def find_first_lane(typing: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], _BOOL(0))

    return types.int64(types.int64), emit


@intrinsic
def count_lanes(typing: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, values: builder.ctpop(values[0])


def _emit_sum_of_squares(builder: Any, differences: list[Any]) -> Any:
    x, y, z = (builder.fmul(difference, difference) for difference in differences)
    return builder.fadd(builder.fadd(x, y), z)


def _emit_coordinates(context: Any, builder: Any, signature: Any, values: Any) -> list[list[Any]]:
    """Return each (x, y, z) argument as three vectors, whether it holds one point or 16."""
    return [
        [
            component if isinstance(numba_type.dtype, Lanes) else _emit_broadcast(builder, component)
            for component in (builder.extract_value(value, axis) for axis in range(3))
        ]
        for numba_type, value in zip(signature.args, values, strict=True)
    ]


@intrinsic
def compute_squared_distance(typing: Any, a: Any, b: Any) -> Any:
    """`a` and `b` are (x, y, z) tuples of float32 scalars or lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        axes = zip(*_emit_coordinates(context, builder, signature, values), strict=True)
        return _emit_sum_of_squares(builder, [builder.fsub(*axis) for axis in axes])

    return Lanes(types.float32)(a, b), emit


@intrinsic
def compute_box_distance(typing: Any, point: Any, low: Any, high: Any) -> Any:
    """Return the squared distance to a box. Rounding is monotonic: no point inside is nearer."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        differences = [
            builder.fsub(
                value, _emit_selection(builder, "<", _emit_selection(builder, ">", value, start), end)
            )
            for value, start, end in zip(*_emit_coordinates(context, builder, signature, values), strict=True)
        ]
        return _emit_sum_of_squares(builder, differences)

    return Lanes(types.float32)(point, low, high), emit
