"""What a search for a sieve found."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.core.display import Pictured
from tamis.sieving import choice
from tamis.sieving.aggregates import Floats
from tamis.sieving.hypotheses import Hypothesis
from tamis.sieving.plan import Plan
from tamis.sieving.resources import Load, load
from tamis.sieving.search import Later, Replay, Search
from tamis.sieving.summary import Summary
from tamis.sieving.training import TrainingSet, sieved_rows
from tamis.sql.expressions import Rows


class Sieve(Pictured):
    """The chosen k, the error of every other, and the training sets that follow.

    >>> plan = Plan(window=4, query="avg(x)", error=0.1)
    >>> summary = plan.summary()
    >>> summary.update(pa.table({"x": [10.0, 20.0] * 50}))
    >>> found = Sieve(plan, summary)
    >>> found.k, found.holes, found.saved
    (3, 2, 0.5)
    """

    def __init__(self, plan: Plan, summary: Summary, replay: Replay | None = None) -> None:
        self.plan, self._search = plan, Search(plan, summary, replay)
        self.k = self._search.choose()
        self.holes: int = plan.mesh.holes(self.k)
        self.rows = self._search.extent.rows
        self.curve = self._curve(plan.bounds[0])
        """k, holes and the mean error over all windows, for the query or the first hypothesis."""

    def __repr__(self) -> str:
        return f"<Sieve k={self.k}: {self.holes} of {self.plan.mesh.window} steps>"

    @property
    def allowed(self) -> NDArray[np.bool_]:
        """Whether each k, from 1 on, meets every bound on error and resources."""
        return self._search.allowed()

    @property
    def judged(self) -> bool:
        """Whether every bound could be measured. A short stream may not show a forecast's loss."""
        return not any(map(self._search.unjudged, self.plan.bounds))

    @property
    def curves(self) -> dict[str, pa.Table]:
        """The curve of each hypothesis and predictor, by name."""
        return {bound.name: self._curve(bound) for bound in self.plan.bounds}

    @property
    def saved(self) -> float:
        """The share of a window's rows that the sieve leaves out."""
        return float(1 - self._load.mean[1] / self._load.mean[0])

    @cached_property
    def later(self) -> Later:
        """The error of the chosen k on the last 30% of the stream."""
        return self._search.later(self.plan.bounds[0], self.k)

    @cached_property
    def forward(self) -> Later:
        """The rule on trial: k chosen on the first 70% alone, and its error on the unseen rest."""
        k = self._search.choose_early()
        return self.later if k == self.k else self._search.later(self.plan.bounds[0], k)

    def training(
        self,
        target: str | None = None,
        horizon: int | str | None = None,
        predictors: Sequence[str] | str | None = None,
        *,
        k: int | None = None,
        keep_gaps: bool = False,
    ) -> TrainingSet:
        """Return a training set. Its k may be lower than this one's, to meet δ for the predictors.

        The target is by default the query, and the predictor is the target's own past. A record
        with a missing predictor is left out, unless `keep_gaps` keeps it with NaN.
        """
        plan = self.plan.for_training(target=target, horizon=horizon, predictors=predictors, k=k)
        return TrainingSet(self._search.widened(plan), keep_gaps=keep_gaps)

    def training_set(
        self,
        target: str | None = None,
        horizon: int | str | None = None,
        predictors: Sequence[str] | str | None = None,
        *,
        k: int | None = None,
        keep_gaps: bool = False,
    ) -> tuple[Floats, NDArray[Any]]:
        """Return X and y; see `training`."""
        return self.training(target, horizon, predictors, k=k, keep_gaps=keep_gaps).arrays()

    def sieved_rows(self, stream: str = "") -> Iterator[Rows]:
        """Yield the raw rows of every sieved window, after a `window` id; a join's, by stream."""
        return sieved_rows(self._search, self.k, stream)

    def result(self) -> dict[str, Any]:
        """Return everything as plain values, as `--json` prints it."""
        plan, search, found = self.plan, self._search, self._search.extent
        hypotheses = [self._describe(bound) for bound in plan.bounds]
        return {
            "task": "sieve",
            "rows": self.rows,
            "rejected": search.summary.timeless,
            "outside": search.summary.rows - self.rows,
            "k": self.k,
            "holes": self.holes,
            "window": plan.mesh.window,
            "step": str(1 if plan.step is None else plan.step),
            "anchor": plan.mesh.anchor,
            "published": plan.published,
            "given_k": plan.k is not None,
            "allowed": (np.flatnonzero(self.allowed) + 1).tolist(),
            "target": plan.goal and plan.goal.text,
            "horizon": plan.steps_ahead,
            "predictors": [query.text for query in plan.inputs],
            "saved": self.saved,
            **{key: value for key, value in hypotheses[0].items() if key != "name"},
            "forward": self.forward._asdict(),
            "hypotheses": hypotheses if len(hypotheses) > 1 or plan.hypotheses else [],
            "first": plan.clock.describe(found.first),
            "last": plan.clock.describe(found.last),
            "steps": found.steps,
            "empty_steps": found.empty_steps,
            "longest_gap": found.longest_gap,
            "rows_per_window": {
                which: {"mean": float(self._load.mean[at]), "peak": int(self._load.peak[at])}
                for at, which in enumerate(["full", "sieved"])
            },
            "resources": search.costs.of(self.k) if search.costs else {},
        }

    @cached_property
    def _load(self) -> Load:
        search = self._search
        return load(search.summary, search.extent, self.plan.mesh, np.array([1, self.k]))

    def _curve(self, bound: Hypothesis) -> pa.Table:
        mesh = self.plan.mesh
        errors = self._search.curve(bound).mean()
        columns = [
            pa.array(mesh.ks),
            pa.array(mesh.holes(mesh.ks)),
            pa.array(errors, from_pandas=True),
        ]
        return pa.Table.from_arrays(columns, ["k", "holes", "error"])

    def _describe(self, bound: Hypothesis) -> dict[str, Any]:
        curve = self._curve(bound).to_pylist()
        later = self.later if bound is self.plan.bounds[0] else self._search.later(bound, self.k)
        return {
            "name": bound.name,
            "query": bound.query.text,
            "distance": bound.distance,
            "bound": bound.error,
            "error": curve[self.k - 1]["error"],
            "later": {"mean": later.mean, "p95": later.p95},
            "curve": curve,
            "largest_k": choice.largest(self._search.allowed_by(bound)),
            "unjudged": self._search.unjudged(bound),
        }
