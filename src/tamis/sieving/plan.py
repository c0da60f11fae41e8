"""The options of one search for a sieve, parsed and checked before any row is read."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from tamis.core.errors import InputError
from tamis.core.files import StrPath
from tamis.core.needs import Needs
from tamis.core.task import split_names
from tamis.sieving.clock import Clock
from tamis.sieving.hypotheses import Hypothesis, read_hypotheses
from tamis.sieving.query import Query, parse_query
from tamis.sieving.resources import Limits
from tamis.sieving.summary import Summary, streams_of
from tamis.sieving.windows import Mesh

_ERROR = 0.05


@dataclass(kw_only=True)
class Plan:
    """What `tamis.sieve` is asked."""

    time: str | None = None
    """The column of timestamps or numbers. Without one, steps are counted in rows."""
    step: str | float | timedelta | None = None
    window: int | str = 60
    query: str | None = None
    """By default the target, or else count(*)."""
    error: float | None = None
    """δ: by default 0.05, or the paper's 0.5 if `published`."""
    distance: str | None = None
    """By default relative for a query. A target is then held to its forecast's loss."""
    hypotheses: StrPath | Iterable[Mapping[str, Any]] | None = None
    anchor: str | None = None
    published: bool = False
    k: int | None = None
    """Take this sieve, whatever its error."""
    max_rows: int | None = None
    max_bytes: int | str | None = None
    max_cpu: float | str | None = None
    target: str | None = None
    predictors: Sequence[str] | str | None = None
    horizon: int | str = 1
    learner: Any = None
    """For the model distance: anything with `fit` and `predict`; by default, least squares."""
    since: Any = None
    until: Any = None
    timezone: str | None = None
    """The zone of times that have none, and of days and months."""
    by: Sequence[str] | str | None = None
    """Sieve the rows of each key in these columns apart."""

    def __post_init__(self) -> None:
        self._distance = self.distance or "relative"
        self._has_target = self.target is not None
        self.guards_forecast = self.distance is None and not self.published
        """Whether a target's forecast is bounded unasked. If it cannot be measured, k is 1."""
        self.keys = tuple(split_names(self.by) if isinstance(self.by, str) else self.by or ())
        self.clock = Clock.of(self.time, self.step, self.timezone)
        self.mesh = Mesh(
            self.clock.steps_in(self.window, "window"),
            self.anchor or ("start" if self.published else "end"),
            scaled=not self.published,
        )
        self.limits = Limits.of(self.max_rows, self.max_bytes, self.max_cpu)
        self.span = [
            None if at is None else self.clock.step_at(at) for at in (self.since, self.until)
        ]
        self.stated = self._stated()
        """The hypotheses that the user gave, with `query` first."""
        self.judges_model = any(bound.distance == "model" for bound in self.stated)
        self._plan_training()
        if self.learner is not None and all(bound.distance != "model" for bound in self.bounds):
            raise InputError("a learner is used only with a target, or with distance='model'")

    def for_training(self, **options: Any) -> "Plan":
        """Return a copy with other training options; those that are None stay as they are."""
        plan = copy.copy(self)
        plan._has_target = self._has_target or options.get("target") is not None
        plan.target = self.stated[0].query.text if self.target is None else self.target
        vars(plan).update({name: value for name, value in options.items() if value is not None})
        plan._plan_training()
        return plan

    def _plan_training(self) -> None:
        self.steps_ahead = self.clock.steps_in(self.horizon, "horizon")
        self.k = None if self.k is None else self.mesh.checked(self.k)
        self.goal, self.inputs = self._training_queries()
        self.bounds = list(dict.fromkeys([*self.stated, *self._training_bounds()]))
        self.queries = [bound.query for bound in self.bounds] + self.inputs
        self.queries += [self.goal] if self.goal else []
        self.streams = streams_of(self.queries)
        if self.keys and any(self.streams):
            raise InputError("a join cannot be sieved by key")

    def summary(self, *, spill: bool = True) -> Summary:
        """Return an empty summary of all that the search needs."""
        return Summary(self.clock, self.queries, spill=spill)

    def needs(self, stream: str = "", *, every_column: bool = False) -> Needs:
        """Return what to ask of a reader."""
        keys = [
            name
            for query in self.queries
            if query.join
            for side, key in zip(query.join.streams, query.join.keys, strict=True)
            if side == stream
            for name in key.values()
        ]
        keys += self.keys
        columns = [name for query in self.queries for name in query.columns]
        verbatim = [name for query in self.queries for name in query.verbatim] + keys
        times = [self.time] if self.time else []
        everything = every_column or self.limits.nbytes is not None or not (columns + keys + times)
        return Needs(
            columns=None if everything else list(dict.fromkeys(columns)),
            verbatim=[name for name in dict.fromkeys(verbatim) if name not in times],
            times=times,
            plain_times=not self.clock.timed,
            timezone=self.timezone,
            # The rows of other keys, or those that a condition leaves out, may hold words.
            mixed=bool(self.keys) or any({*one.verbatim} - {*one.groups} for one in self.queries),
        )

    def _stated(self) -> list[Hypothesis]:
        listed = [] if self.hypotheses is None else read_hypotheses(self.hypotheses)
        if listed and self.query is None:
            return listed
        error = (0.5 if self.published else _ERROR) if self.error is None else self.error
        query, distance = self.query, self._distance
        if self.target is not None and (query is None or distance == "model"):
            target = parse_query(self.target, per_step=True)
            if distance == "model" or not target.is_condition:
                query, distance = target.text, "model" if self.guards_forecast else distance
        return [
            Hypothesis.of("count(*)" if query is None else query, error, distance),
            *listed,
        ]

    def _training_queries(self) -> tuple[Query | None, list[Query]]:
        """Return the target and the predictors, if either was named."""
        if self.target is None and self.predictors is None:
            return None, []
        first = self.stated[0].query.text
        goal = parse_query(first if self.target is None else self.target, per_step=True)
        if self.predictors is None:
            return goal, [parse_query(first, per_step=True) if goal.is_condition else goal]
        texts = [self.predictors] if isinstance(self.predictors, str) else list(self.predictors)
        if not texts:
            raise InputError("a training set needs at least one predictor")
        return goal, list(dict.fromkeys(parse_query(text, per_step=True) for text in texts))

    def _training_bounds(self) -> list[Hypothesis]:
        """Hold each predictor to δ, unless a hypothesis speaks for it, and a target's forecast."""
        if self.published or self.judges_model:
            return []
        first = self.stated[0]
        error, distance = first.error, first.distance
        if self.hypotheses is not None and self.error is not None:
            error, distance = self.error, self._distance
        covered = [bound.query for bound in self.stated]
        bounds = [
            Hypothesis.of(query.text, error, distance, f"predictor {query.text}")
            for query in self.inputs
            if query not in covered and not query.is_condition
        ]
        if self.goal and self._has_target and self.guards_forecast:
            bounds.append(Hypothesis.of(self.goal.text, self.error or _ERROR, "model"))
        return bounds
