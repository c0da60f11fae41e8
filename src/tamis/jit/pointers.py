"""Arrays by their addresses, so that one kernel call can serve many models.

Whoever passes an address keeps its array alive for the call.
"""

import ctypes
import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import lower_builtin, type_callable
from numpy.typing import NDArray


def array_at(address: int, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Like `numba.carray`, which a kernel that counts no references cannot call."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, (ctypes.c_char * size).from_address(int(address)))


@type_callable(array_at)  # type: ignore[untyped-decorator]
def _type_of_array(_context: Any) -> Any:
    return lambda address, shape, dtype: types.Array(dtype.dtype, len(shape), "C")


@lower_builtin(array_at, types.Integer, types.BaseTuple, types.Any)  # type: ignore[untyped-decorator]
def _lower_array(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, size = signature.return_type, context.get_value_type(types.intp)
    lengths = [
        context.cast(builder, builder.extract_value(values[1], at), given, types.intp)
        for at, given in enumerate(signature.args[1])
    ]
    strides = [size(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for length in lengths[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(kind)(context, builder)
    start = builder.inttoptr(values[0], array.data.type)
    context.populate_array(
        array, data=start, shape=lengths, strides=strides, itemsize=strides[-1], meminfo=None
    )
    return array._getvalue()
