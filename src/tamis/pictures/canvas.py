"""Matplotlib, set up the same way for every picture."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tamis.core.extras import need
from tamis.core.view import Chart
from tamis.pictures.style import prepare

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Text stays text in an SVG, so it can be searched, and the browser finds fonts for any script.
_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "tamis"}
_ONE_AT_A_TIME = threading.RLock()  # Matplotlib's settings belong to the whole process


def need_matplotlib() -> None:
    """Say how to install the `report` extra, if it is missing."""
    need("matplotlib", "report")


@contextmanager
def drawing() -> Iterator[None]:
    """Draw under our settings, whatever the user's are, and put theirs back."""
    need_matplotlib()
    from matplotlib import style

    with _ONE_AT_A_TIME, style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph .* missing from font|Matplotlib currently does not"
        )
        yield


def draw(chart: Chart, axes: Axes) -> None:
    """Draw a chart on empty axes."""
    prepare(axes)
    chart.draw(axes)
