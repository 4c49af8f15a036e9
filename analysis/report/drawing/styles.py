"""One colour for each model spec throughout a report, and a marker for each of its variants."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

# Okabe and Ito's colours without the yellow, then four of Paul Tol's. All are colour-blind safe.
COLOURS = (
    *("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#000000"),
    *("#882255", "#999933", "#332288", "#44AA99"),
)
MARKERS = "osD^vPX<>ph*"
GREY = "#8A8F98"

MAX_PLOTTED = 8
"""The maximum number of candidates in one figure. Tables list all of them."""


@dataclass(frozen=True)
class PlotStyle:
    """How a model is shown in figures and tables: its name, colour and marker."""

    name: str
    colour: str
    marker: str

    def __str__(self) -> str:
        return self.name


def assign_styles(candidates: Iterable[tuple[str, str]]) -> dict[str, PlotStyle]:
    """Map each name in the (spec, name) pairs to a style.

    When the colours are exhausted, specs that share a colour get different markers.
    """
    pairs = sorted(set(candidates))
    specs = {spec: index for index, spec in enumerate(dict.fromkeys(spec for spec, _ in pairs))}
    use_counts: Counter[int] = Counter()
    styles = {}
    for spec, name in pairs:
        colour_index = specs[spec] % len(COLOURS)
        # Neighbouring colours start on different markers, which helps in greyscale print.
        styles[name] = PlotStyle(
            name,
            COLOURS[colour_index],
            MARKERS[(colour_index + use_counts[colour_index]) % len(MARKERS)],
        )
        use_counts[colour_index] += 1
    return styles
