import numpy as np

from tamis.core.buffer import address_of, allocate, view
from tamis.jit import lean

RECORD = np.dtype([("small", "<i2"), ("count", "<i8")])
SHAPES = {
    "cube": (np.dtype("<f4"), (2, 3, 5)),
    "records": (RECORD, (3,)),
    "none": (np.dtype("<f4"), (0, 4)),
    "table": (np.dtype("<f8"), (4, 2)),
}


@lean
def fill(buffer):
    cube, table = view(buffer, 0, np.float32, 3), view(buffer, 3, np.float64, 2)
    cube[1, 2, 3], table[3, 1] = cube.size, len(view(buffer, 2, np.float32, 2)) - 1
    view(buffer, 1, RECORD, 1)[2]["count"] = 7


def test_a_kernel_finds_each_array_in_the_buffer():
    buffer, arrays = allocate(SHAPES)
    fill(buffer)
    assert (arrays["cube"][1, 2, 3], arrays["cube"].sum()) == (30, 30)
    assert (arrays["table"][3, 1], arrays["records"].tolist()) == (-1, [(0, 0), (0, 0), (0, 7)])
    assert address_of(arrays["cube"]) % 64 == 0
