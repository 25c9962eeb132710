"""Explicit SIMD vectors for kernels (compiled loops), to keep a row's scores in registers.

LLVM vectorises only an innermost loop, and then only if it is long. A row x of the data has few
scores x·wₖ (one for each class or tag k), and those sums must stay in registers while an outer loop
runs over the row's stored values. So kernels spell the vectors out, with what this file defines:

- A *vector* is `LANES` float64 values. It is made by `splat` or `load`, takes + - * /, and is
  written by `store`. LLVM splits it to fit whatever registers the processor has.
- From `splat_float32` or a float32 array, it has twice as many values, in the same bytes.
- A `VectorGroup` is the positions of three vectors, which are loaded and stored together.
- A *padded* table has rows of `padded_width`, a whole number of vectors.

Vectors exist only in compiled code.
"""

import math
import operator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from thalweg._runtime._compile import compiled_methods, inline, prefetch
from thalweg._runtime._types import Array

LANES = 8  # The float64 values in a vector, which fill one cache line.
FLOAT32_LANES = 2 * LANES
GROUP_WIDTH = 3 * LANES  # A group of more vectors would not stay in AVX2's registers.
_LINE_BYTES = 64

Vectors = tuple[Any, Any, Any]  # The values of a group's three vectors.


@compiled_methods
class VectorGroup(NamedTuple):
    """The offsets of three vectors that cover from `LANES` to `GROUP_WIDTH` consecutive scores.

    With fewer than `GROUP_WIDTH` scores the vectors overlap: 10 scores have the offsets 0, 2 and 2.
    A score in several vectors is computed and stored several times with the same result, so nothing
    needs a mask or padding. In the methods, `start` is the flat index of a row in a contiguous
    array.
    """

    first: int
    second: int
    third: int

    def load(self, array: Array, start: int) -> Vectors:
        """Read the group's three vectors from the row at `start`."""
        return (
            load(array, start + self.first),
            load(array, start + self.second),
            load(array, start + self.third),
        )

    def store(self, array: Array, start: int, vectors: Vectors) -> None:
        """Write three vectors to the group's places in the row at `start`."""
        store(array, start + self.first, vectors[0])
        store(array, start + self.second, vectors[1])
        store(array, start + self.third, vectors[2])

    def prefetch(self, array: Array, start: int) -> None:
        """Start loading the group's part of the row at `start` into the cache."""
        prefetch(array, start + self.first)
        prefetch(array, start + self.second)
        prefetch(array, start + self.third + LANES - 1)


@inline
def count_groups(n_scores: int) -> int:
    """How many groups it takes to cover a row of scores."""
    return (n_scores - 1) // GROUP_WIDTH + 1


@inline
def nth_group(n_scores: int, number: int) -> VectorGroup:
    """Group `number`, when an unpadded row of at least `LANES` scores is cut into equal groups.

    Different groups never overlap.
    """
    count = count_groups(n_scores)
    start = number * n_scores // count
    stop = (number + 1) * n_scores // count
    return VectorGroup(start, min(start + LANES, stop - LANES), stop - LANES)


@inline
def padded_width(n_scores: int) -> int:
    """`n_scores`, rounded up to a whole number of vectors."""
    return (n_scores + LANES - 1) // LANES * LANES


@inline
def padded_group(start: int, width: int) -> VectorGroup:
    """The group at `start` in a padded row, for each start in range(0, width, GROUP_WIDTH)."""
    last = width - LANES
    return VectorGroup(start, min(start + LANES, last), min(start + 2 * LANES, last))


def aligned_zeros(*shape: int, dtype: type = np.float64) -> Array:
    """Zeros that start on a cache line. A vector that straddles two is much slower to store."""
    size = math.prod(shape)
    buffer: Array = np.zeros(size + FLOAT32_LANES, dtype)
    start = -buffer.ctypes.data % _LINE_BYTES // buffer.itemsize  # Items before the next line.
    return buffer[start : start + size].reshape(shape)


@inline
def zero_vectors() -> Vectors:
    return splat(0.0), splat(0.0), splat(0.0)


@inline
def add_products(sums: Vectors, factor: float, vectors: Vectors) -> Vectors:
    """sums + factor·vectors."""
    a, b, c = sums
    x, y, z = vectors
    factors = splat(factor)
    return a + factors * x, b + factors * y, c + factors * z


@inline
def vecmat(out: Array, factors: Array, table: Array) -> None:
    """Set out = Σᵢ factors[i]·table[i], where `out` and the table's rows are padded."""
    width = len(out)
    for start in range(0, width, GROUP_WIDTH):
        group = padded_group(start, width)
        sums = zero_vectors()
        for i in range(len(factors)):
            sums = add_products(sums, factors[i], group.load(table, i * width))
        group.store(out, 0, sums)


@inline
def add_max_plus_vecmat(out: Array, offsets: Array, table: Array) -> None:
    """Add maxᵢ (offsets[i] + table[i]) to `out`, for padded rows: a step of Viterbi's algorithm."""
    width = len(out)
    for start in range(0, width, GROUP_WIDTH):
        group = padded_group(start, width)
        a = b = c = splat(-math.inf)
        for i in range(len(offsets)):
            x, y, z = group.load(table, i * width)
            offset = splat(offsets[i])
            a = vector_max(a, x + offset)
            b = vector_max(b, y + offset)
            c = vector_max(c, z + offset)
        group.store(out, 0, add_products(group.load(out, 0), 1.0, (a, b, c)))


@inline
def soft_threshold_vectors(vectors: Vectors, threshold: float | None) -> Vectors:
    """Move each lane toward 0 by `threshold`, but not past it. None changes nothing."""
    if threshold is None:
        return vectors
    x, y, z = vectors
    return _shrink(x, threshold), _shrink(y, threshold), _shrink(z, threshold)


# The rest teaches Numba the vector type. An intrinsic receives its arguments' types, and returns a
# signature with a function that generates the LLVM instructions from the arguments' values.


class _VectorType(types.Type):
    """Numba's type for a vector."""

    def __init__(self, name: str, llvm_type: Any) -> None:
        super().__init__(name)
        self.llvm_type = llvm_type


_VECTOR = _VectorType("Lanes", ir.VectorType(ir.DoubleType(), LANES))
_FLOAT32_VECTOR = _VectorType("Float32Lanes", ir.VectorType(ir.FloatType(), FLOAT32_LANES))
_LANE_INDICES = ir.VectorType(cgutils.int32_t, LANES)  # The type of a shuffle's pattern.
_FIRST_LANE = cgutils.int32_t(0)
register_model(_VectorType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, numba_type.llvm_type)
)


def _define_operator(operation: Any, instruction: str) -> None:
    """Make a Python operator on two vectors compile to this LLVM instruction."""

    def result_type(left: Any, right: Any) -> Any:
        return left if left == right and isinstance(left, _VectorType) else None

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return getattr(builder, instruction)(*operands, flags=["contract"])

    type_callable(operation)(lambda _: result_type)
    lower_builtin(operation, _VectorType, _VectorType)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _codegen(emit: Any, *leading: Any) -> Any:
    """An intrinsic's code generator, which calls emit(builder, *leading, *arguments)."""
    return lambda context, builder, signature, arguments: emit(builder, *leading, *arguments)


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """A vector with this value in every lane."""
    return _VECTOR(types.float64), _codegen(_emit_splat)


@intrinsic
def splat_float32(_: Any, value: Any) -> Any:
    """A float32 vector with this value in every lane."""
    return _FLOAT32_VECTOR(types.float32), _codegen(partial(_emit_splat, vector=_FLOAT32_VECTOR))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The vector that starts at this flat index of a C-contiguous array of floats."""
    vector = _vector_of(array)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_address(context, builder, array, *arguments), align=4)

    # None makes Numba refuse any other kind of array.
    return vector and (vector(array, types.intp), generate)


@intrinsic
def store(_: Any, array: Any, index: Any, values: Any) -> Any:
    """Write a vector at this flat index of a C-contiguous array of its precision."""
    vector = _vector_of(array)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _emit_address(context, builder, array, *arguments[:2]), align=4)

    return vector and (types.void(array, types.intp, vector), generate)


@intrinsic
def vector_max(_: Any, left: Any, right: Any) -> Any:
    """The larger of two vectors, lane by lane."""
    return _VECTOR(_VECTOR, _VECTOR), _codegen(_emit_max)


@intrinsic
def lane_sum(_: Any, values: Any) -> Any:
    """The sum of a vector's lanes."""
    return types.float64(_VECTOR), _codegen(_emit_reduction, ir.IRBuilder.fadd)


@intrinsic
def lane_max(_: Any, values: Any) -> Any:
    """The largest of a vector's lanes."""
    return types.float64(_VECTOR), _codegen(_emit_reduction, _emit_max)


@intrinsic
def _shrink(_: Any, values: Any, threshold: Any) -> Any:
    """Soft-threshold one vector: values - clip(values, -threshold, threshold)."""
    return _VECTOR(_VECTOR, types.float64), _codegen(_emit_shrink)


def _emit_shrink(builder: Any, values: Any, threshold: Any) -> Any:
    high = _emit_splat(builder, threshold)
    raised = _emit_max(builder, values, builder.fneg(high))
    clipped = builder.select(builder.fcmp_ordered("<", raised, high), raised, high)
    return builder.fsub(values, clipped)


def _emit_max(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _emit_reduction(builder: Any, combine: Any, values: Any) -> Any:
    """Combine all lanes in three steps, each pairing lanes half as far apart as the last."""
    for distance in (4, 2, 1):
        partners = _LANE_INDICES([k ^ distance for k in range(LANES)])
        values = combine(builder, values, builder.shuffle_vector(values, values, partners))
    return builder.extract_element(values, _FIRST_LANE)


def _emit_splat(builder: Any, value: Any, vector: _VectorType = _VECTOR) -> Any:
    first = builder.insert_element(vector.llvm_type(None), value, _FIRST_LANE)
    # The pattern None is all zeros, and so copies lane 0 to every lane.
    pattern = ir.VectorType(cgutils.int32_t, vector.llvm_type.count)(None)
    return builder.shuffle_vector(first, first, pattern)


def _emit_address(context: Any, builder: Any, numba_type: Any, array: Any, index: Any) -> Any:
    """A pointer to the vector at a flat index of an array, whose Numba type is `numba_type`."""
    data = context.make_array(numba_type)(context, builder, array).data
    pointer_type = _vector_of(numba_type).llvm_type.as_pointer()
    return builder.bitcast(builder.gep(data, [index]), pointer_type)


def _vector_of(array: Any) -> Any:
    """The type of the vectors in an array of this Numba type, or None if it has none."""
    vectors = {types.float64: _VECTOR, types.float32: _FLOAT32_VECTOR}
    return vectors.get(array.dtype) if array.layout == "C" else None
