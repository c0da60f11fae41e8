"""Charts as SVG that can stand inside a page."""

import re
from collections.abc import Sequence
from io import BytesIO
from xml.etree.ElementTree import Element, fromstring

from tamis.core.view import WIDTH, Chart
from tamis.pictures.canvas import draw, drawing
from tamis.pictures.style import INK

_LEFT_TO_THE_PAGE = ("font-family", "white-space")
_UNSEEN = re.compile(r"(?<=\.\d\d)\d+|\s+(?=[A-Za-z])")  # in a path: fine digits, and spaces


def to_svgs(charts: Sequence[Chart]) -> list[Element]:
    """Draw charts that take their width, font and ink from the page around them."""
    with drawing():
        return list(map(_to_svg, charts))


def _to_svg(chart: Chart) -> Element:
    from matplotlib.backends.backend_svg import FigureCanvasSVG
    from matplotlib.figure import Figure

    figure = Figure((WIDTH, chart.height), dpi=72, frameon=False)
    FigureCanvasSVG(figure)  # so that the layout measures text as the SVG has it
    draw(chart, figure.add_subplot())
    figure.tight_layout(pad=0.3)
    figure.set_layout_engine(None)  # or saving would draw it twice
    figure.savefig(stream := BytesIO(), format="svg")
    root = fromstring(stream.getvalue())
    for element in root.iter():
        _adapt(element)
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img", "aria-label": chart.title}
    return root


def _adapt(element: Element) -> None:
    """Drop namespaces, and what would clash with other charts or need a lax security policy."""
    element.tag = _local(element.tag)
    element[:] = [child for child in element if _local(child.tag) not in ("metadata", "style")]
    attributes = {_local(name): value for name, value in element.attrib.items()}
    for declaration in filter(None, attributes.pop("style", "").split("; ")):
        name, _, value = declaration.partition(": ")
        if name not in _LEFT_TO_THE_PAGE:
            attributes[name] = "currentColor" if value == INK else value
    if "d" in attributes:
        attributes["d"] = _UNSEEN.sub("", attributes["d"]).strip()
    if element.tag == "g":
        attributes.pop("id", None)
    element.attrib, element.tail = attributes, None
    if element.tag != "text":
        element.text = None


def _local(name: str) -> str:
    return name.rpartition("}")[2]
