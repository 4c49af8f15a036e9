"""The report's figures by name, as matplotlib figures."""

from matplotlib.figure import Figure

from analysis.errors import RunError
from analysis.report.blocks import Plot
from analysis.report.drawing.render import make_figure
from analysis.report.exhibits import ReportContext
from analysis.report.sections import Section, build_sections
from analysis.run_results import RunResults


class FigureCatalog:
    def __init__(self, run: RunResults) -> None:
        self._context = ReportContext(run)
        self._plots = [
            (section, block)
            for section in build_sections(self._context)
            for block in section.blocks
            if isinstance(block, Plot)
        ]

    def list_names(self, dataset: str | None) -> list[str]:
        return list(dict.fromkeys(plot.name for _, plot in self._filter_plots(dataset)))

    def draw_figure(self, name: str, dataset: str | None) -> Figure:
        matches = [
            (section, plot) for section, plot in self._filter_plots(dataset) if plot.name == name
        ]
        if not matches:
            names = ", ".join(self.list_names(dataset)) or "none yet"
            raise RunError(f"There is no figure {name!r}. The figures are: {names}.")
        if len(matches) > 1:  # prefer the dataset's current split to its other splits
            matches = [(section, plot) for section, plot in matches if section.dataset] or matches
        if len(matches) > 1:
            titles = "; ".join(section.subject for section, _ in matches)
            raise RunError(f"Say which {name!r} with dataset=, one of: {titles}.")
        ((section, plot),) = matches
        return make_figure(plot.draw, self._context.font_families, section.figure_heading)

    def _filter_plots(self, dataset: str | None) -> list[tuple[Section, Plot]]:
        if dataset is None:
            return self._plots
        matches = [(s, plot) for s, plot in self._plots if dataset in (s.subject, s.dataset)]
        if not matches:
            titles = "; ".join(dict.fromkeys(s.subject for s, _ in self._plots if s.subject))
            raise RunError(f"There is no figure of {dataset!r}. Those with figures: {titles}.")
        return matches
