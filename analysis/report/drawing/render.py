"""Render a drawing function to PNG and PDF in the report's style, ignoring the user's rcParams."""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import matplotlib.style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text

from analysis.report.drawing.labels import truncate_middle
from datasets_bd.system.garbage_collection import raise_gc_threshold

DPI = 160

_STYLE = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#555555",
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # fixed, or matplotlib measures every tick label on every draw
    "font.size": 9,
    "grid.color": "#E2E4E8",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 5,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # a "$" in a name is a dollar sign
}


@dataclass(frozen=True)
class RenderedFigure:
    png: bytes
    pdf: bytes
    width: int  # of the PNG, in pixels
    height: int


class ReportFigure(Figure):
    """A figure that Jupyter can show without pyplot."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return _encode_png(self), {"width": round(100 * self.get_figwidth())}


def make_figure(draw: Callable[[Figure], None], fonts: Sequence[str], heading: str = "") -> Figure:
    """Create a figure with `draw`.

    `heading` names the data, so that a figure copied from the report still shows whether its split
    leaks.
    """
    with _apply_style(fonts):
        layout = ConstrainedLayoutEngine(w_pad=0.08, h_pad=0.06)
        figure = ReportFigure(dpi=DPI, layout=layout)
        FigureCanvasAgg(figure)
        draw(figure)
        if heading:
            figure.set_figheight(figure.get_figheight() + 0.3)
            figure.suptitle(
                truncate_middle(heading, 110), x=0.01, ha="left", color="#57606A", size=9
            )
        # Ligatures are off: an "fi" makes the PDF embed the font twice: a third of the run time.
        for text in figure.findobj(Text):
            text.set_fontfeatures(["-liga"])
        # Laid out once, and not again for each file.
        layout.execute(figure)
        figure.set_layout_engine(None)
    return figure


@raise_gc_threshold()
def render_figure(
    draw: Callable[[Figure], None], fonts: Sequence[str], heading: str = ""
) -> RenderedFigure:
    figure, pdf = make_figure(draw, fonts, heading), io.BytesIO()
    with _apply_style(fonts):
        png = _encode_png(figure)
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return RenderedFigure(png, pdf.getvalue(), *figure.canvas.get_width_height())


def _encode_png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", pil_kwargs={"compress_level": 4})
    return file.getvalue()


@contextmanager
def _apply_style(fonts: Sequence[str]) -> Iterator[None]:
    style = _STYLE | {"font.family": list(fonts)}
    with matplotlib.style.context(style, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield
