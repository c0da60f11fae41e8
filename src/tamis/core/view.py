"""What there is to show of a result, apart from where it is shown."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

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


class Table(NamedTuple):
    """Figures to look up. The columns at `texts` hold names, and the others numbers."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    texts: Sequence[int] = (0,)


class View(NamedTuple):
    """A result's headline figures, remarks, charts (the main one first) and tables."""

    title: str
    facts: Mapping[str, str]
    remarks: Sequence[str]
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()


def view_of(result: Result) -> View:
    """Describe a result through the module of its task."""
    if "fault" in result:  # an agent's miner whose rows so far cannot answer its task
        return View(
            result["task"], {"rows": f"{result['rows']:,}"}, [f"No result: {result['fault']}"]
        )
    named = result.get("name", result["task"]) != result["task"]
    module = "per_key" if "by" in result else result["task"]
    module = "sieving" if module == "sieve" else f"miners.{module}"
    view: View = resolve_name(f"tamis.{module}.view:view")(result)
    return view._replace(title=f"{view.title}: {result['name']}") if named else view
