"""The paper's two figures, drawn from a sieve's `result()`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tamis.errors import InputError
from tamis.files import StrPath, replacing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FORMATS = (".png", ".svg", ".pdf")


def check_figures(path: StrPath) -> None:
    """Refuse, before any work, figures that could not be drawn."""
    if Path(path).suffix.lower() not in FORMATS:
        raise InputError(f"figures are written as {', '.join(FORMATS)}, not as {Path(path).name}")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise InputError("figures need Matplotlib: pip install 'tamis[report]'") from None


def save_figures(result: Mapping[str, Any], path: StrPath) -> None:
    """Write both figures side by side."""
    check_figures(path)
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4), layout="constrained")
    holes, errors = figure.subplots(1, 2)
    draw_holes(result, holes)
    draw_errors(result, errors)
    with replacing(path) as stream:
        figure.savefig(stream, format=Path(path).suffix[1:].lower(), dpi=120)


def draw_holes(result: Mapping[str, Any], axes: "Axes") -> None:
    """The number of holes in the sieve, by k."""
    _draw(result, "holes", axes)
    axes.set(title=f"Holes in the sieve, σ = {result['window']}", ylabel="holes", ylim=(0, None))


def draw_errors(result: Mapping[str, Any], axes: "Axes") -> None:
    """The mean distance by k, with δ and the chosen k."""
    _draw(result, "error", axes)
    axes.axhline(result["bound"], color="tab:red", linestyle="--", label=f"δ = {result['bound']:g}")
    axes.plot(
        result["k"], result["error"], "o", color="tab:red", label=f"chosen: k = {result['k']}"
    )
    axes.set_title(f"Average distance of {result['query'][:60]}", parse_math=False)
    axes.set(ylabel=f"{result['distance']} distance", ylim=(0, None))
    axes.legend()


def _draw(result: Mapping[str, Any], column: str, axes: "Axes") -> None:
    ks, values = zip(*((row["k"], row[column]) for row in result["curve"]), strict=True)
    axes.plot(ks, values, ".-" if len(ks) <= 120 else "-")
    axes.set_xlabel("k")
    axes.grid(alpha=0.3)
