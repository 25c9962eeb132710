"""A row's scores in vector registers, for kernels.

LLVM vectorises only an innermost loop, and then only if it is long. A row's scores are few, and
their sums must stay in registers while an outer loop runs, so that has to be spelled out. LLVM
splits these vectors to fit whatever registers the processor has.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model

from thalweg._types import Array
from thalweg.matrix._compile import compiled_methods, formula, prefetch

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)

Vectors = tuple[Any, Any, Any]  # More would not stay in AVX2's registers.


@compiled_methods
class Cover(NamedTuple):
    """The starts of three vectors that cover some consecutive scores, at least `LANES` of them.

    They overlap as far as they must. Shared lanes get the same result twice, so nothing needs a
    mask or padding.
    """

    first: int
    second: int
    third: int

    def load(self, array: Array, start: int) -> Vectors:
        a, b, c = start + self.first, start + self.second, start + self.third
        return _load(array, a), _load(array, b), _load(array, c)

    def store(self, array: Array, start: int, vectors: Vectors) -> None:
        _store(array, start + self.first, vectors[0])
        _store(array, start + self.second, vectors[1])
        _store(array, start + self.third, vectors[2])

    def prefetch(self, array: Array, start: int) -> None:
        prefetch(array, start + self.first)
        prefetch(array, start + self.second)
        prefetch(array, start + self.third + LANES - 1)


@formula
def count_covers(n_scores: int) -> int:
    return (n_scores - 1) // (3 * LANES) + 1


@formula
def cover_of(n_scores: int, number: int) -> Cover:
    """One of the covers that share the scores evenly, and have none in common."""
    count = count_covers(n_scores)
    start, stop = number * n_scores // count, (number + 1) * n_scores // count
    return Cover(start, min(start + LANES, stop - LANES), stop - LANES)


@formula
def nothing() -> Vectors:
    return _zeros(), _zeros(), _zeros()


@formula
def add_products(sums: Vectors, factor: float, vectors: Vectors) -> Vectors:
    (a, b, c), (x, y, z) = sums, vectors
    return _add_product(a, factor, x), _add_product(b, factor, y), _add_product(c, factor, z)


@formula
def all_shrunk(vectors: Vectors, kink: float | None) -> Vectors:
    """`shrunk`, for each lane."""
    if kink is None:
        return vectors
    return _shrunk(vectors[0], kink), _shrunk(vectors[1], kink), _shrunk(vectors[2], kink)


class _Lanes(types.Type):
    """Numba's name for the vector."""


_LANES = _Lanes("Lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


@intrinsic
def _zeros(_: Any) -> Any:
    return _LANES(), lambda *_: _VECTOR(None)


@intrinsic
def _load(_: Any, array: Any, index: Any) -> Any:
    """The values from `index` items past the start of a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=8)

    return (_LANES(array, types.intp), generate) if _is_plain(array) else None


@intrinsic
def _store(_: Any, array: Any, index: Any, values: Any) -> Any:
    """The reverse of `_load`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, array, *arguments[:2]), align=8)

    return (types.void(array, types.intp, _LANES), generate) if _is_plain(array) else None


@intrinsic
def _add_product(_: Any, total: Any, factor: Any, values: Any) -> Any:
    """total + factor·values."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.fmul(_spread(builder, arguments[1]), arguments[2], flags=["contract"])
        return builder.fadd(arguments[0], product, flags=["contract"])

    return _LANES(_LANES, types.float64, _LANES), generate


@intrinsic
def _shrunk(_: Any, values: Any, kink: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        clipped, high = arguments[0], _spread(builder, arguments[1])
        for within, end in ((">", builder.fneg(high)), ("<", high)):
            clipped = builder.select(builder.fcmp_ordered(within, clipped, end), clipped, end)
        return builder.fsub(arguments[0], clipped)

    return _LANES(_LANES, types.float64), generate


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))


def _is_plain(array: Any) -> bool:
    return bool(array.dtype == types.float64 and array.layout == "C")


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _VECTOR.as_pointer())
