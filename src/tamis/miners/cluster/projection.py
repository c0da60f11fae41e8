"""A clustering laid flat, in few enough numbers to travel with every result."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.columns.encoding import Encoding
from tamis.columns.scaler import Scaler, unscale
from tamis.miners.cluster.centres import Labels
from tamis.miners.cluster.gaps import widths_of
from tamis.miners.cluster.macro_clusters import MacroClusters

_MOST_CENTRES = 256
_WITHIN = 0.25  # how much the centres' own spread counts beside the gaps between clusters
_Points = NDArray[np.float64]


def flatten(
    macro: MacroClusters, ids: Labels, scaler: Scaler, encoding: Encoding
) -> dict[str, Any] | None:
    """Return where the clusters lie, in order of id, and a sample of the small centres.

    One or two number columns are the `axes` themselves. Any others are `projected`.
    """
    if not len(ids):
        return None
    labels = macro.found.labels
    count = min(len(labels), _MOST_CENTRES)
    picked = np.argsort(labels, kind="stable")[np.arange(count) * len(labels) // count]
    centres = macro.bulk.take(picked)
    means = macro.found.clusters.points[np.argsort(ids)]
    points = np.vstack([means, centres.points]).astype(np.float64)
    if encoding.width == encoding.numbers <= 2:
        flat, plane = unscale(scaler, points), {"axes": encoding.features, "projected": False}
    else:
        flat, plane = _project(points, len(ids), centres.weights, encoding)
    places = dict(zip("xy", map(_rounded, flat.T), strict=False))
    small = {axis: values[len(ids) :] for axis, values in places.items()} | {
        "weight": [float(f"{weight:.2g}") for weight in centres.weights],
        "cluster": [None if label < 0 else int(ids[label]) for label in labels[picked]],
    }
    return (
        plane | {axis: values[: len(ids)] for axis, values in places.items()} | {"centres": small}
    )


def _project(
    points: _Points, clusters: int, weights: _Points, encoding: Encoding
) -> tuple[_Points, dict[str, Any]]:
    """Take the two principal directions of the first `clusters` points, helped by the rest."""
    points = points - points[:clusters].mean(axis=0)
    shares = np.r_[np.full(clusters, 1 / clusters), _WITHIN * weights / weights.sum()]
    found = np.linalg.svd(points * np.sqrt(shares)[:, None], full_matrices=False).Vh[:2]
    directions = np.zeros((2, encoding.width))
    directions[: len(found)] = found
    directions *= np.sign(directions[[0, 1], np.abs(directions).argmax(axis=1)])[:, None]
    flat = points @ directions.T
    whole = np.square(points[:clusters]).sum()
    shown = round(float(np.square(flat[:clusters]).sum() / whole), 3) if whole else 1.0
    axes = [_name(direction, encoding) for direction in directions]
    return flat, {"axes": axes, "projected": True, "shown": shown}


def _name(direction: _Points, encoding: Encoding) -> str:
    """Name the columns that weigh most in a direction, as in "celsius + rpm − flow"."""
    widths = widths_of(encoding)
    parts = np.bincount(np.repeat(np.arange(len(widths)), widths), direction**2)
    ranked = [c for c in np.argsort(-parts, kind="stable") if parts[c] > parts.max() / 4]
    signs = [" − " if c < encoding.numbers and direction[c] < 0 else " + " for c in ranked]
    terms = [sign + encoding.features[c] for sign, c in zip(signs, ranked[:3], strict=False)]
    return "".join(terms).removeprefix(" + ").strip() + " …" * (len(ranked) > 3)


def _rounded(values: _Points) -> list[float]:
    """Keep a thousandth of the range, which is as much as a picture can show."""
    extent = max(np.ptp(values), 1e-6 * np.abs(values).max())
    digits = 3 - int(np.floor(np.log10(extent))) if extent > 0 else 0
    return [round(value, digits) + 0.0 for value in values.tolist()]
