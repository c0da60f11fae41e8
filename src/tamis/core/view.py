"""What there is to show of a result, apart from where it is shown.

A miner's `view.py` has a function `view(result)`. Terminals, pages, notebooks and the dashboard all
show the `View` that it returns. It may also have `across_keys(result)`, whose `View` has the facts,
findings and remarks that hold for all the keys of a result by key.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pkgutil import resolve_name
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from tamis.core.registry import KINDS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Result = Mapping[str, Any]

WIDTH = 4.5
"""The inches across every chart: its text can be read on a phone, and two fit a desktop."""
HEIGHT = 3.1


class Chart(NamedTuple):
    """One picture. Only `draw` needs Matplotlib."""

    title: str
    caption: str
    draw: Callable[[Axes], None]
    height: float = HEIGHT
    last: bool = False
    """Whether it is about the model, not the data. A page shows those after the tables."""


class Table(NamedTuple):
    """Figures to look up. The columns at `texts` hold names, and the others numbers.

    Give floats as they are: each column gets the digits that tell its values apart.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    texts: Sequence[int] = (0,)
    printed: Sequence[int] | None = None
    """The places of the rows that a terminal shows: by default all. A page shows all."""


class View(NamedTuple):
    """A result for people. Whoever shows it adds the rows and the memory."""

    title: str
    headline: str
    """The answer in a few words, such as "4 clusters"."""
    facts: Mapping[str, str] = MappingProxyType({})
    """A few figures by name. By key, they are the key's line."""
    remarks: Sequence[str] = ()
    """What was asked and what the figures cover, such as the target, a half-life or a window."""
    tables: Sequence[Table] = ()
    """By key, those that a terminal shows whole are stacked, with a column for the key."""
    charts: Callable[[], Sequence[Chart]] = list
    """Returns the charts, the main one first. Terminals and keys never ask."""
    traits: Mapping[str, float] = MappingProxyType({})
    """Figures that are comparable between keys, by which the most unusual keys are found."""
    findings: Sequence[str] = ()
    """Sentences that belong to the answer, such as a verdict or a warning. They stand under it."""
    shares: Mapping[str, float] = MappingProxyType({})
    """Traits of which a key names only its largest, such as each item's share of the rows."""
    spreads: Mapping[str, float] = MappingProxyType({})
    """For a trait that is a mean, the rows' standard deviation. A gap far below it is no news."""


def view_of(result: Result) -> View:
    """Describe a result through the module of its kind."""
    task = result["task"]
    if "fault" in result:  # an agent's miner whose rows so far cannot answer its task
        return View(task, "No result", findings=[f"No result: {result['fault']}"])
    folder = "tamis.miners.per_key" if "by" in result else KINDS[task].folder
    view: View = resolve_name(f"{folder}.view:view")(result)
    title = view.title + (f": {result['name']}" if result.get("name", task) != task else "")
    findings = [*view.findings, *result.get("notes", ())]
    if key := result.get("of_key"):
        title += f" of {key}"
    if result.get("interrupted"):
        findings.insert(
            0, "The run was interrupted, so these figures cover only the rows read by then"
        )
    remarks = [f"Only the rows with {key}", *view.remarks] if key else view.remarks
    return view._replace(title=title, findings=findings, remarks=remarks)
