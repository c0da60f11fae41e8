"""From a stream's summary to its error curves and its k."""

import copy
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, reduce
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sqlglot import exp

from tamis.core.errors import BudgetError, InputError
from tamis.sieving import aggregates, choice, curves
from tamis.sieving.aggregates import Floats
from tamis.sieving.extent import PARTS, extent_of
from tamis.sieving.hypotheses import Hypothesis
from tamis.sieving.model_distance import Unmeasurable, model_curve
from tamis.sieving.plan import Plan
from tamis.sieving.query import Query
from tamis.sieving.records import Series
from tamis.sieving.resources import Costs, load
from tamis.sieving.summary import Summary
from tamis.sql import syntax as sql
from tamis.sql.expressions import Rows

Replay = Callable[[str], Iterable[Rows]]
"""Reads a stream again, given its name."""

EARLY_PARTS = PARTS * 7 // 10
MOST_WORK = 10**12
"""Windows × sieves × groups: several minutes."""


class _Summing(Protocol):
    streams: tuple[str, ...]

    def update(self, rows: Rows, stream: str) -> None: ...


_S = TypeVar("_S", bound=_Summing)


class Later(NamedTuple):
    """A sieve's error on the last 30% of a stream; None where there is nothing to measure."""

    k: int
    mean: float | None
    p95: float | None


class Search:
    """The curves of a plan's hypotheses over one stream."""

    def __init__(self, plan: Plan, summary: Summary, replay: Replay | None) -> None:
        self.plan, self.summary, self.replay = plan, summary, replay
        self.extent = extent_of(summary, plan.mesh.window, *plan.span)
        self._steps = {query: summary.tally(query) for query in summary.queries}
        self._curves: dict[tuple[object, ...], curves.Curve] = {}
        for bound in plan.stated:
            self._refuse_blind(bound)

    def widened(self, plan: Plan) -> "Search":
        """Return the search for other training options, reading again only what is new."""
        if missing := [query for query in plan.queries if query not in self._steps]:
            if self.replay is None:
                raise InputError(
                    f"the rows could be read only once, without {missing[0].text!r}; "
                    "give `target` and `predictors` to tamis.sieve itself"
                )
            more = summarise(Summary(plan.clock, missing), self.replay)
            self._steps |= {query: more.tally(query) for query in missing}
        search = copy.copy(self)
        search.plan = plan
        return search

    def series(self, target: Query) -> Series:
        """Return the steps that training records are cut from."""
        predictors = [self._steps[query] for query in self.plan.inputs or [target]]
        return Series(predictors, self._steps[target], self.plan.mesh, self.plan.steps_ahead)

    def curve(self, bound: Hypothesis) -> curves.Curve:
        """Return a hypothesis's errors."""
        plan, edges, by_model = self.plan, self.extent.edges, bound.distance == "model"
        training = (plan.steps_ahead, *(plan.inputs or [bound.query])) if by_model else ()
        key = (bound.query, bound.distance, *training)
        if key not in self._curves:
            self._check_work(bound.query)
            self._curves[key] = (
                self._forecast_curve(bound)
                if by_model
                else curves.measure(self._walk(bound, 0), bound.query, edges, bound.distance)
            )
        return self._curves[key]

    def unjudged(self, bound: Hypothesis) -> str | None:
        """Say why a forecast's loss could not be measured, if so."""
        return self.curve(bound).fault

    def choose(self) -> int:
        """Return the k that meets every bound, or say what each side would need."""
        allowed = self.allowed()
        if self.plan.k is not None:
            return self.plan.k
        if self.costs is not None and not allowed.any():
            raise BudgetError(self._conflict(self.costs, self._allowed(PARTS)))
        return choice.largest(allowed)

    def allowed(self) -> NDArray[np.bool_]:
        """Return whether each k meets every bound on error and resources."""
        allowed = self._allowed(PARTS)
        return allowed if self.costs is None else allowed & self.costs.affordable

    def choose_early(self) -> int:
        """Return the k that the error bounds give on the first 70% alone."""
        return choice.largest(self._allowed(EARLY_PARTS))

    def later(self, bound: Hypothesis, k: int) -> Later:
        """Measure k on the last 30%."""
        curve, parts = self.curve(bound), slice(EARLY_PARTS, None)
        if not (count := curve.weights[parts].sum()):
            return Later(k, None, None)
        mean = float(curve.mean(parts)[k - 1])
        if bound.distance == "model":
            return Later(k, mean, None)
        windows = self._walk(bound, EARLY_PARTS)
        return Later(
            k, mean, curves.percentile(windows, bound.query, k, bound.distance, int(count))
        )

    @cached_property
    def costs(self) -> Costs | None:
        """What each sieve costs, if anything is limited."""
        if not self.plan.limits:
            return None
        rows = load(self.summary, self.extent, self.plan.mesh, self.plan.mesh.ks)
        return Costs(self.plan.limits, self.summary, rows.peak)

    def _forecast_curve(self, bound: Hypothesis) -> curves.Curve:
        try:
            return model_curve(self.series(bound.query), self.extent.edges, self.plan.learner)
        except Unmeasurable as error:
            if not self.plan.guards_forecast:
                raise
            return curves.Curve(
                np.zeros((self.plan.mesh.window, PARTS)), np.zeros(PARTS), 1, str(error)
            )

    def _walk(self, bound: Hypothesis, part: int) -> Iterator[curves.Windows]:
        start, stop = self.extent.edges[[part, -1]].tolist()
        return curves.walk(self._steps[bound.query], self.plan.mesh, start, stop)

    def _judged(self, bound: Hypothesis, parts: int = PARTS) -> Floats:
        """Return the error that each k is held to."""
        curve = self.curve(bound)
        if self.plan.published:
            return curve.mean(slice(parts))
        return choice.expected_errors(curve, parts)

    def allowed_by(self, bound: Hypothesis, parts: int = PARTS) -> NDArray[np.bool_]:
        """Return whether each k meets one hypothesis, on the first `parts` of the stream."""
        allowed = choice.within(self._judged(bound, parts), bound.error)
        return choice.before_first_crossing(allowed) if self.plan.published else allowed

    def _allowed(self, parts: int) -> NDArray[np.bool_]:
        return reduce(np.logical_and, (self.allowed_by(bound, parts) for bound in self.plan.bounds))

    def _conflict(self, costs: Costs, allowed: NDArray[np.bool_]) -> str:
        k, bounds = choice.largest(allowed), self.plan.bounds
        message = (
            "the error bound and the resource bound cannot both hold. "
            f"The error bound allows k={k}, which needs {costs.describe(k, 'needed')} a window. "
            f"The limit of {costs.describe(k, 'limit')} "
        )
        if not costs.affordable.any():
            least = costs.describe(self.plan.mesh.window, "needed")
            return f"{message}is met by no sieve: a single step needs {least}"
        errors = np.array([self._judged(bound) for bound in bounds])
        excess = (errors / [[bound.error] for bound in bounds]).max(axis=0)
        k = int(np.where(costs.affordable, excess, np.inf).argmin()) + 1
        needs = [
            f"{_rounded_up(error)} for {bound.name}"
            for bound, error in zip(bounds, errors[:, k - 1], strict=True)
            if error > bound.error
        ]
        needed = f"an error bound of {' and '.join(needs)}" if needs else "the default rule"
        return f"{message}is best met by k={k}, which needs {needed}"

    def _check_work(self, query: Query) -> None:
        window, found = self.plan.mesh.window, self.extent
        steps = min(found.steps, (found.steps - found.empty_steps) * 2 * window)
        work = steps * window * self._steps[query].breadth(window)
        if work > MOST_WORK:
            raise InputError(
                f"{window:,} sieves of {query.text!r} over {found.steps:,} steps are {work:.1e} "
                f"answers, past the limit of {MOST_WORK:.0e}; use a longer step or a shorter window"
            )

    def _refuse_blind(self, bound: Hypothesis) -> None:
        """Refuse a query whose answer says nothing about the sieves."""
        query, mesh = bound.query, self.plan.mesh
        rows = self.extent.usual_rows
        judged = mesh.scaled and mesh.window > 1
        if judged and rows and query.only_counts_rows:
            held = "one row" if rows == 1 else f"{rows:,} rows"
            raise self._blind(query, f"each step holds {held}")
        curve = self.curve(bound)
        if not curve.weights.any() and not (curve.fault and self._has_answers(query)):
            raise InputError(
                f"{query.text!r} has no answer in any window; "
                "check that its columns hold numbers and that its filters match some rows"
            )
        # A plain aggregate of a constant column is a fair question, and its answer is k = σ.
        first = query.aggregates[0]
        fair: object = not query.formula and first.kind != aggregates.COUNT and query.columns
        fair = fair or query.top or bound.distance == "model"
        if judged and not fair and curve.mean().max() < 1e-12:
            raise self._blind(query, "every one gives the same answer in every window")

    def _has_answers(self, query: Query) -> bool:
        bound = Hypothesis(query, 1.0, "relative", query.text)
        return bool(self.curve(bound).weights.any())

    def _blind(self, query: Query, reason: str) -> InputError:
        stream = self.plan.streams[0]
        sample = self.summary.samples.get(stream)
        rows = next(iter(self.replay(stream)), None) if self.replay else sample
        fields = [] if rows is None else [f for f in rows.schema if f.name != self.plan.time]
        names = [f.name for f in fields if pa.types.is_floating(f.type)]
        names += [f.name for f in fields if pa.types.is_integer(f.type)]
        column = sql.text_of(exp.column(names[0])) if names else "COLUMN"
        advice = f"try a query such as avg({column})"
        return InputError(f"{query.text} cannot tell the sieves apart: {reason}; {advice}")


def summarise(summary: _S, replay: Replay) -> _S:
    """Fill a summary with all the rows of its streams."""
    for stream in summary.streams:
        for rows in replay(stream):
            summary.update(rows, stream)
    return summary


def _rounded_up(error: float) -> str:
    """Write three digits, so that the bound named is enough."""
    unit = 10 ** (np.floor(np.log10(error)) - 2)
    return f"{np.ceil(error / unit) * unit:.3g}"
