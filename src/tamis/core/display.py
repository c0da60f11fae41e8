"""How miners and sieves show themselves. Nothing that draws is imported until they do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from tamis.core.errors import InputError, TamisError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Pictured(ABC):
    """Whatever has a `result` can be plotted, and displays itself in a notebook."""

    @abstractmethod
    def result(self) -> dict[str, Any]:
        """Return what it has found, as the plain values that `--json` prints."""

    def plot(self, *, ax: Axes | None = None, **options: Any) -> Figure:
        """Draw its charts in a new figure, or the main one on `ax`. Needs the `report` extra.

        `options` are those of `result`, such as `k` for clusters and `top` for items.
        """
        from tamis.pictures.figures import plot

        return plot(self.result(**options), ax)

    def __str__(self) -> str:
        """Return what its command would print."""
        from tamis.pictures.text import to_text

        try:
            return to_text(self.result())
        except TamisError as error:
            return f"{self!r} has no result: {error}"

    def _repr_html_(self) -> str:
        from tamis.pictures.markup import section, serialise, style_tag, stylesheet, tag

        result = self.result()
        try:
            shown = section(result)
        except InputError as missing_extra:
            shown = section(result, charts=False)
            shown.append(tag("p", f"For pictures, {missing_extra}", "more"))
        return serialise(tag("div", [style_tag(stylesheet()), shown]))
