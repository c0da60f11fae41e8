"""A pyplot figure that a notebook shows once."""

from io import BytesIO

from matplotlib import pyplot
from matplotlib.figure import Figure


class _ShownOnce(Figure):
    """A notebook would show a plain figure twice: as the cell's value, and as an open figure."""

    def _ipython_display_(self) -> None:
        from IPython.display import Image, display

        stream = BytesIO()
        self.savefig(stream, format="png", dpi=160)
        pyplot.close(self)
        display(Image(stream.getvalue(), retina=True))


def new_figure() -> Figure:
    """Open an empty figure, which `pyplot.show` also shows."""
    return pyplot.figure(FigureClass=_ShownOnce, layout="constrained", facecolor="white")
