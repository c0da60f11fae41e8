"""Kernels that count the matches of a join in every sieved window.

Rows of one step pass a sieve together, so a match within one step survives more often than one
across steps. Matches are therefore counted by how many steps they span, and scaled apart.
"""

from tamis.jit import inline, lean
from tamis.sieving.aggregates import COUNT, Floats, Ints
from tamis.sieving.window_kernels import fold, plane_of, tile_of

_Sum = tuple[Floats, Floats]


@lean
def add_products(grids: Floats, sieves: Ints, work: Floats, out: Floats) -> None:
    """Add to out[sieve, window], for each key, the product of every stream's rows in the holes.

    `grids` is [stream, key, step], for one to three streams.
    """
    tile = tile_of(work, grids.shape[2], out.shape[1])
    for done in range(0, out.shape[1], tile):
        windows = min(tile, out.shape[1] - done)
        for index in range(len(sieves)):
            k, holes, first = sieves[index, 0], sieves[index, 1], done + sieves[index, 2]
            total = out[index, done : done + windows]
            for key in range(grids.shape[1]):
                a = b = c = (total, total)
                for side in range(len(grids)):
                    steps, spare = grids[side, key : key + 1], work[side]
                    halves = fold(COUNT, steps, first, k, holes, windows, spare[:1], spare[1:2])
                    a, b, c = plane_of(halves, 0), a, b
                _add_product(len(grids), a, b, c, total)


@inline
def _add_product(factors: int, a: _Sum, b: _Sum, c: _Sum, total: Floats) -> None:
    if factors == 1:
        for at in range(len(total)):
            total[at] += a[0][at] + a[1][at]
    elif factors == 2:
        for at in range(len(total)):
            total[at] += (a[0][at] + a[1][at]) * (b[0][at] + b[1][at])
    else:
        for at in range(len(total)):
            total[at] += (a[0][at] + a[1][at]) * (b[0][at] + b[1][at]) * (c[0][at] + c[1][at])


@lean
def count_matches(
    bounds: Ints, keys: Ints, counts: Floats, sieve: Ints, sums: Floats, out: Floats
) -> None:
    """Fill out[span, window] with the matches that span one, two and three steps.

    Cells bounds[t] to bounds[t + 1] are step t's, each with a key and its rows in each stream.
    `sums` is zeroed scratch space, a row of 8 for each key, and is left zeroed.
    """
    k, holes, first = sieve[0], sieve[1], sieve[2]
    for phase in range(min(k, out.shape[1])):
        windows = (out.shape[1] - phase + k - 1) // k
        every = paired = same = 0.0
        for turn in range(2 * (windows + holes - 1)):
            # Each step enters once and leaves once; between the two, `holes` steps are held.
            place, sign, window = _turn(turn, holes, windows)
            step = first + phase + place * k
            for cell in range(bounds[step], bounds[step + 1]):
                more = _enter(sums[keys[cell]], counts[cell], sign)
                every, paired, same = every + more[0], paired + more[1], same + more[2]
            if window >= 0:
                matches = out[:, phase + window * k]
                two = paired - 3 * same if counts.shape[1] == 3 else every - same
                matches[0], matches[1], matches[2] = same, two, every - two - same


@inline
def _turn(turn: int, holes: int, windows: int) -> tuple[int, float, int]:
    """Return which step moves, whether in or out, and which window is then complete, or -1."""
    if turn < holes:
        return turn, 1.0, 0 if turn == holes - 1 else -1
    moved, entering = divmod(turn - holes, 2)
    if moved >= windows - 1:
        return turn - holes - windows + 1, -1.0, -1
    return (moved + holes, 1.0, moved + 1) if entering else (moved, -1.0, -1)


@inline
def _enter(sums: Floats, counts: Floats, sign: float) -> tuple[float, float, float]:
    """Move a cell in or out. Return the change in all matches, same-step pairs and triples."""
    a, b = counts[0], counts[1]
    if len(counts) == 2:
        before = sums[0] * sums[1]
        sums[0] += sign * a
        sums[1] += sign * b
        return sums[0] * sums[1] - before, 0.0, sign * a * b
    c = counts[2]
    every, paired = _products(sums)
    sums[0] += sign * a
    sums[1] += sign * b
    sums[2] += sign * c
    sums[3] += sign * b * c
    sums[4] += sign * a * c
    sums[5] += sign * a * b
    now = _products(sums)
    return now[0] - every, now[1] - paired, sign * a * b * c


@inline
def _products(sums: Floats) -> tuple[float, float]:
    return sums[0] * sums[1] * sums[2], sums[0] * sums[3] + sums[1] * sums[4] + sums[2] * sums[5]
