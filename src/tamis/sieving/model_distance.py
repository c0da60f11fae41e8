"""The model-aware distance: how much more a learner loses when it is trained on sieved windows.

The stream is walked forward. After each tenth of it, from the third on, a learner for each k is
fitted on all windows so far and tested on the next tenth.
"""

import copy
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from tamis.core.errors import InputError
from tamis.sieving.aggregates import Floats, Ints
from tamis.sieving.curves import Curve
from tamis.sieving.records import Records, Series
from tamis.sieving.windows import Mesh

MOST_INPUTS = 4096
"""Predictors times the window."""

_FOLDS = 10
_UNTESTED_FOLDS = 3
_RIDGE = 1e-8


class Unmeasurable(InputError):
    """The stream is too short, or the window too long, to compare forecasts."""


class _LeastSquares:
    """Fits every sieve from one matrix of products, so memory does not grow with the stream."""

    def __init__(self, holes: list[Ints], has_gaps: bool) -> None:
        self._has_gaps = has_gaps
        self._size, by_size = len(holes[0]), defaultdict(list)
        for sieve, used in enumerate(holes):
            by_size[len(used)].append([sieve, *used.tolist(), self._size])
        self._alike = [np.array(rows) for rows in by_size.values()]
        """Sieves with as many holes, solved together. A row is a sieve and its inputs."""
        self._products = np.zeros((self._size + 2, self._size + 2))
        self._origin: Floats | None = None
        self._weights = np.zeros((self._size + 2, len(holes)))

    def _matrix(self, records: Records) -> Floats:
        """Return predictors, a constant and the target, centred, so products keep their digits."""
        matrix = np.column_stack(
            [records.predictors, np.zeros(len(records.starts)), records.targets]
        )
        if self._origin is None:
            known = np.maximum(np.count_nonzero(matrix == matrix, axis=0), 1)
            self._origin = np.nansum(matrix, axis=0) / known
            self._origin[-2] = -1
        matrix -= self._origin
        if self._has_gaps:  # a gap counts as a usual value here, and stays a gap in the records
            np.nan_to_num(matrix, copy=False)
        return matrix

    def learn(self, records: Records) -> None:
        matrix = self._matrix(records)
        self._products += matrix.T @ matrix

    def fit(self) -> None:
        scale = np.sqrt(np.diag(self._products)[:-1])
        scale[scale == 0] = 1
        inputs = self._products[:-1, :-1] / np.outer(scale, scale) + _RIDGE * np.eye(len(scale))
        self._weights[-1] = -1
        targets = self._products[:-1, -1] / scale
        for alike in self._alike:
            sieves, used = alike[:, :1], alike[:, 1:]
            solved = np.linalg.solve(inputs[used[:, :, None], used[:, None]], targets[used, None])
            self._weights[used, sieves] = solved[:, :, 0] / scale[used]

    def losses(self, records: Records) -> Floats:
        misses = self._matrix(records) @ self._weights
        losses: Floats = np.einsum("ij,ij->j", misses, misses)
        return losses


class _Refitted:
    """Fits copies of a user's learner. A classifier's loss is its mistakes."""

    def __init__(self, holes: list[Ints], learner: Any) -> None:
        if not all(callable(getattr(learner, method, None)) for method in ("fit", "predict")):
            raise InputError(f"a learner needs `fit` and `predict`, which {learner!r} lacks")
        self._holes, self._learner = holes, learner
        self._seen: list[Records] = []
        self._fitted: list[Any] = []

    def learn(self, records: Records) -> None:
        self._seen.append(records)

    def fit(self) -> None:
        targets = np.concatenate([records.targets for records in self._seen])
        self._fitted = [copy.deepcopy(self._learner) for _ in self._holes]
        for learner, holes in zip(self._fitted, self._holes, strict=True):
            learner.fit(
                np.vstack([records.predictors[:, holes] for records in self._seen]), targets
            )

    def losses(self, records: Records) -> Floats:
        losses = []
        for learner, holes in zip(self._fitted, self._holes, strict=True):
            misses = np.ravel(learner.predict(records.predictors[:, holes])) - records.targets
            losses.append((misses != 0 if hasattr(learner, "classes_") else misses**2).sum())
        return np.array(losses, np.float64)


def model_curve(series: Series, edges: Ints, learner: Any) -> Curve:
    """Return (sieved loss − full loss) / full loss for each k, held to [0, 1].

    Windows with gaps are left out, unless that is most of them.
    """
    if len(series.predictors) * series.mesh.window > MOST_INPUTS:
        raise Unmeasurable(f"the model distance takes at most {MOST_INPUTS:,} predictors × steps")
    if series.mesh.anchor == "clock":  # whose records are some of those that end at every step
        series = replace(series, mesh=Mesh(series.mesh.window))
    gaps = learner is None and series.mostly_has_gaps(edges[0], edges[-1] - series.horizon)
    mesh, columns, parts = series.mesh, len(series.predictors), len(edges) - 1
    places = np.arange(columns * mesh.window).reshape(columns, -1)
    holes = [places[:, mesh.first_hole(k) :: k].ravel() for k in mesh.ks]
    model = _LeastSquares(holes, gaps) if learner is None else _Refitted(holes, learner)
    losses, floors = np.zeros((mesh.window, parts)), np.zeros(parts)
    learnt, testable_from = 0, None
    for part in range(parts):
        fold, into_fold = divmod(part, parts // _FOLDS)
        if fold >= _UNTESTED_FOLDS and not into_fold and learnt > places.size + 1:
            model.fit()
            # A window is tested only if it ends no earlier than every target that was learnt.
            testable_from = edges[part] + series.horizon - 1
        stop = min(edges[part + 1], edges[-1] - series.horizon)
        for records in series.stream(1, edges[part], stop, keep_gaps=gaps):
            if testable_from is not None and records.starts[-1] >= testable_from:
                tested = records.where(slice(records.starts.searchsorted(testable_from), None))
                losses[:, part] += model.losses(tested)
                floors[part] += 1e-9 * len(tested.targets) * (tested.targets.var() or 1)
            model.learn(records)
            learnt += len(records.targets)
    if not floors.any():
        raise Unmeasurable(
            f"{learnt:,} windows are too few to train and test a learner "
            f"with {places.size:,} inputs"
        )
    # The floor keeps a perfect full model from turning rounding into an error.
    return Curve(losses - losses[0], np.maximum(losses[0], floors), ceiling=1)
