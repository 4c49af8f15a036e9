"""`bdsweep status`."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass
from html import escape

from analysis.errors import RunError
from analysis.formatting.tabular import format_html_table
from analysis.ranking.names import format_candidate_name, format_cell_name
from analysis.report.write import read_winner_summaries
from analysis.store.directory import Directory
from sweeps.errors import SweepError
from sweeps.progress.state import CellState
from sweeps.run import lease
from sweeps.run.cells import CellIndex
from sweeps.run.tables import Row
from sweeps.run.winner import find_winner, read_rows
from sweeps.session.baselines import format_winner_lines
from trainables.errors import DamagedFileError
from trainables.specs.cell import CHECKPOINT_FILE

_BARS = "▁▂▃▄▅▆▇█"
_MAX_BARS = 20


@dataclass(frozen=True)
class CellStatus:
    cell: str
    label: str
    state: CellState
    detail: str
    """The cause of a failure, or other information about the state."""
    curve: tuple[float, ...] = ()
    """Validation accuracy by epoch, so far."""

    @property
    def accuracy_sparkline(self) -> str:
        if not self.curve:
            return ""
        sampled = self.curve[::-1][:: -(-len(self.curve) // _MAX_BARS)][::-1]
        bars = "".join(
            _BARS[min(int(accuracy * len(_BARS)), len(_BARS) - 1)] for accuracy in sampled
        )
        return f"{bars} {self.curve[-1]:.1%} at epoch {len(self.curve)}"


@dataclass(frozen=True, repr=False)
class RunStatus:
    driver: str | None
    """The process that holds the run's lease, if any."""
    cells: list[CellStatus]
    """The planned cells, and then any tuning trials."""
    winners: dict[str, str]
    """By dataset, on its current version."""
    notes: list[str]
    summaries: dict[str, list[str]]
    """By dataset: the winner's score beside the baseline, and the report's warnings about it."""

    @property
    def winner_lines(self) -> list[str]:
        return format_winner_lines(self.winners, self.summaries)

    def to_table(self) -> tuple[list[str], list[list[str]]]:
        """Return the header and rows. Curves are shown only for unfinished cells."""
        rows = [
            [
                c.state,
                c.label,
                c.cell,
                " ".join([c.accuracy_sparkline * (c.state != "done"), c.detail]).strip(),
            ]
            for c in self.cells
        ]
        return ["state", "cell", "id", ""], rows

    def __repr__(self) -> str:
        counts = Counter(cell.state for cell in self.cells)
        return ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))

    def _repr_html_(self) -> str:
        lines = (f"<p>{escape(line)}</p>" for line in self.winner_lines)
        return format_html_table(*self.to_table()) + "".join(lines)


def status(run: str | os.PathLike[str]) -> RunStatus:
    """Read the state of a run from its cells, without modifying it."""
    run_directory = Directory.from_address(run)
    active_lease, cell_index = lease.find_active_lease(run_directory), CellIndex(run_directory)
    names = ("results", "plan", "trials", "epochs", "partitions", "goals")
    results, plan, trials, epochs, partitions, goals = (
        read_rows(run_directory, name) for name in names
    )
    if not (plan or goals or active_lease):
        raise SweepError(
            f"{run_directory} is not a run. Give the directory that best, grid or tune wrote."
        )
    running = set(active_lease["running"]) if active_lease else set()
    results_by_cell = {row["cell"]: row for row in results}
    curves = defaultdict(list)
    for row in sorted(epochs, key=lambda row: row["epoch"]):
        curves[row["cell"]].append(row["val_accuracy"])

    def get_state(cell: str) -> tuple[CellState, str]:
        recorded = results_by_cell.get(cell, {}).get("status")
        try:
            if cell_index.read_finished_result(cell, recorded == "done" and cell not in running):
                return "done", ""
        except DamagedFileError as damage:
            return "damaged", damage.path
        if cell in running:
            return "running", ""
        if recorded == "failed":
            return "failed", results_by_cell[cell]["error"]
        return "waiting", "has a checkpoint" if CHECKPOINT_FILE in cell_index.files[cell] else ""

    rows = [
        (row["cell"], _format_cell_label(row, partitions, goals), *get_state(row["cell"]))
        for row in plan
    ]
    for row in trials:
        state: CellState = "done" if row["state"] == "complete" else row["state"]
        rows.append(
            (row["cell"], f"{row['dataset']} trial {row['trial']}", state, row["error"] or "")
        )
    rows += [(cell, "a tuning trial", "running", "") for cell in running - {row[0] for row in rows}]
    winners = filter(None, (find_winner(results, partitions, goal) for goal in goals))
    notes = [
        f"{path} is damaged, and is ignored." for path in lease.list_damaged_leases(run_directory)
    ]
    try:
        summaries = read_winner_summaries(run_directory) if plan else {}
    except RunError as error:  # the cells' states do not depend on the other tables
        summaries = {}
        notes.append(f"Scores and baselines are unavailable: {error}")
    return RunStatus(
        driver=f"process {active_lease['pid']} on {active_lease['host']}" if active_lease else None,
        cells=[CellStatus(*row, tuple(curves[row[0]])) for row in rows],
        winners={row["dataset"]: format_candidate_name(row) for row in winners},
        notes=notes,
        summaries=summaries,
    )


def _format_cell_label(row: Row, partitions: list[Row], goals: list[Row]) -> str:
    """Return a cell's name, marked if it belongs to an earlier version of its dataset."""
    scheme = next((goal["scheme"] for goal in goals if goal["dataset"] == row["dataset"]), None)
    current_versions = {
        partition["version"] for partition in partitions if partition["scheme"] == scheme
    }
    is_earlier_version = any(
        p["partition"] == row["partition"] and p["version"] not in current_versions
        for p in partitions
    )
    return format_cell_name(row) + " (earlier version)" * is_earlier_version
