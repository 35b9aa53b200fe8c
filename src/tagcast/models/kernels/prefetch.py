"""Software prefetching, so that the many cache misses of one draft overlap."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tagcast.jit import jit_internal
from tagcast.models.kernels.arrays import Ids, Table
from tagcast.models.kernels.ragged_array import get_bounds

_CACHE_LINE_BYTES = 64
_MAX_LINES = 4  # the hardware prefetcher continues a longer range


@intrinsic
def _prefetch_address(_context: Any, _address: Any) -> Any:
    def generate_code(_target: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        pointer, int32 = ir.PointerType(), ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [pointer, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=signature)
        # A data read into every cache level. An invalid address does not fault.
        builder.call(function, [builder.inttoptr(arguments[0], pointer), *map(int32, (0, 3, 1))])

    return types.void(types.int64), generate_code


@jit_internal
def prefetch_rows(array: Table, start: int, end: int) -> None:
    """Prefetch the first cache lines of `array[start:end]`."""
    address = array.ctypes.data + start * array.strides[0]
    byte_count = min((end - start) * array.strides[0], _MAX_LINES * _CACHE_LINE_BYTES)
    for offset in range(0, byte_count, _CACHE_LINE_BYTES):
        _prefetch_address(address + offset)  # type: ignore[call-arg]  # numba adds the context


@jit_internal
def prefetch_lists(headers: Table, items: Table, rows: Ids, max_count: int) -> None:
    """Prefetch the range that `get_bounds` returns for each of `rows`."""
    for row in rows:
        prefetch_rows(headers, row, row + 1)
    for row in rows:
        prefetch_rows(items, *get_bounds(headers, row, max_count))
