"""Labels for the points of a plot, each in the nearest place that is free."""

import itertools
import math
from collections.abc import Iterator, Sequence

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.text import Annotation, Text
from matplotlib.transforms import Bbox

from gpumicro.render.plots.style import GREY, SMALL_TYPE

# These are in points, of which an inch has 72.
_DISTANCES = (7, 16, 26, 38, 52, 70, 90, 120)
_MARKER_RADIUS = 4
_MARGIN = 1

# Points lie under the roof, so there is most room below them and to their right.
_ANGLES = (0, -45, -90, 180, 135, 90, -135, 45, -22, -68, 158, 112, -112, -158, 22, 68)


class PointLabels(Artist):
    """Places its labels each time that the plot is drawn, because only then is its size known.

    A label keeps clear of the plot's points, lines and legend, and of the other labels.
    One that finds no room is hidden.
    """

    def __init__(self, ax: Axes) -> None:
        super().__init__()
        self._ax = ax
        self._labels: list[Annotation] = []
        self.set_in_layout(False)
        ax.add_artist(self)

    def add_label(self, text: str, x: float, y: float) -> None:
        leader = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "shrinkA": 0, "shrinkB": 3}
        label = self._ax.annotate(
            text,
            xy=(x, y),
            xytext=(0, 0),
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=SMALL_TYPE,
            arrowprops=leader,
            bbox={"pad": 0.5, "facecolor": "none", "edgecolor": "none"},
        )
        label.set_in_layout(False)
        self._labels.append(label)

    def draw(self, renderer: RendererBase) -> None:
        ax = self._ax
        scale = ax.figure.dpi / 72
        anchors = ax.transData.transform([label.xy for label in self._labels])
        taken = [Bbox([anchor, anchor]).padded(_MARKER_RADIUS * scale) for anchor in anchors]
        if legend := ax.get_legend():
            taken.append(legend.get_window_extent(renderer))
        for label, (x, y) in zip(self._labels, anchors, strict=True):
            label.set_visible(True)
            label.update_positions(renderer)
            extent = Text.get_window_extent(label, renderer).padded(_MARGIN * scale)
            centred = extent.translated(-extent.intervalx.mean(), -extent.intervaly.mean())
            for right, up in _offsets(extent.width / scale, extent.height / scale):
                box = centred.translated(x + right * scale, y + up * scale)
                if self._is_free(box, taken):
                    label.xyann = (right, up)
                    taken.append(box)
                    break
            else:
                label.set_visible(False)

    def _is_free(self, box: Bbox, taken: Sequence[Bbox]) -> bool:
        is_inside = self._ax.bbox.contains(*box.min) and self._ax.bbox.contains(*box.max)
        if not is_inside or box.count_overlaps(taken):
            return False
        lines = (line for line in self._ax.lines if line.get_linestyle() != "None")
        paths = (line.get_transform().transform_path(line.get_path()) for line in lines)
        return not any(path.intersects_bbox(box, filled=False) for path in paths)


def _offsets(width: float, height: float) -> Iterator[tuple[float, float]]:
    """Yield places for the centre of a label of this size, the nearest to its point first."""
    for distance, angle in itertools.product(_DISTANCES, _ANGLES):
        right, up = math.cos(math.radians(angle)), math.sin(math.radians(angle))
        yield right * distance + round(right) * width / 2, up * distance + round(up) * height / 2
