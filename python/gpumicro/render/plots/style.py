"""The colours and the handling of text that all plots share."""

from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from gpumicro.render.parts.escaping import printable

BLUE = "#2f6fc1"
RED = "#d62f2f"
GREEN = "#1f9450"
AMBER = "#b87800"
GREY = "#777777"
SMALL_TYPE = 8.5  # This and every name that ends in _pt are in points, of which an inch has 72.

_LONGEST_TEXT = 200  # No plot has room for more characters than this in one line.


def literal(value: object) -> str:
    """Return a value as text that matplotlib will not read as mathematics."""
    return printable(str(value)).replace("$", r"\$")


def set_title(ax: Axes, title: str) -> None:
    ax.set_title(literal(title), loc="left", fontsize=11)


def width_pt(text: str, size: float = SMALL_TYPE) -> float:
    font = FontProperties(size=size)
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]


def fitted(text: str, room_pt: float, size: float = SMALL_TYPE) -> str:
    """Do as `literal` does, and cut out the middle of a text that is too wide.

    Names often differ only at the start or at the end, so both of those stay.
    """
    shown = text = printable(text)
    kept = min(len(text), _LONGEST_TEXT) // 2
    while kept > 1 and width_pt(shown, size) > room_pt:
        kept -= 1
        shown = f"{text[:kept]}…{text[-kept:]}"
    return literal(shown)


def size_pt(ax: Axes) -> tuple[float, float]:
    """Return the width and height of the axes, before the figure's layout has adjusted them."""
    scale = 72 / ax.figure.dpi
    return ax.bbox.width * scale, ax.bbox.height * scale


def type_size_for_rows(ax: Axes, rows: int) -> float:
    """Return the size of type in which so many rows of text fit into the height of the axes."""
    return min(SMALL_TYPE, 0.8 * size_pt(ax)[1] / rows)


def set_notes(ax: Axes, notes: list[str]) -> None:
    """Write these lines under the label of the x axis."""
    if notes:
        ax.annotate(
            "\n".join(notes),
            xy=(0.5, 0),
            xycoords=ax.xaxis.label,
            xytext=(0, -3),
            textcoords="offset points",
            ha="center",
            va="top",
            fontsize=SMALL_TYPE,
            color=GREY,
        )
