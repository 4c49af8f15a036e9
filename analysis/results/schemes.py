"""Group a run's cells into comparisons, one per dataset and split scheme."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from analysis.errors import RunError
from analysis.ranking.names import SPLIT_NAMES, format_candidate_name, shorten_names
from analysis.ranking.rule import Goal, Row, rank_cells
from analysis.results.candidates import Candidate
from analysis.results.cells import CellReader, get_task_kind
from analysis.results.comparisons import Comparison
from analysis.statistics.baseline import MajorityBaseline
from analysis.store.schemas import TablesByName


def build_comparisons(tables: TablesByName, reader: CellReader) -> list[Comparison]:
    """Build the comparisons, sorted by dataset name.

    Each dataset's current scheme comes first, then its other schemes that have a cell or a search.
    """
    goals = {row["dataset"]: row for row in tables["goals"].to_pylist()}
    partitions, cells = tables["partitions"].to_pylist(), list(_collect_cells(tables))
    searched_datasets, studies = (
        set(tables["trials"]["dataset"].to_pylist()),
        tables["studies"].to_pylist(),
    )
    comparisons = []
    for dataset in sorted({cell["dataset"] for cell in cells} | searched_datasets):
        comparisons += _build_dataset_comparisons(
            goals.get(dataset) or _make_placeholder_row(dataset=dataset, metric="accuracy"),
            [row for row in partitions if row["dataset"] == dataset],
            [row for row in cells if row["dataset"] == dataset],
            {row["scheme"] for row in studies if row["dataset"] == dataset},
            reader,
        )
    return comparisons


def _collect_cells(tables: TablesByName) -> Iterator[Row]:
    """Return the done and planned cells, each with its `status` and its candidate's `name`."""
    rows = {
        (row["dataset"], row["cell"]): row | {"status": "missing", "error": None}
        for row in tables["plan"].to_pylist()
    }
    for row in tables["results"].to_pylist():
        # A failure no longer counts once the cell is no longer in the plan.
        if row["status"] == "done" or (row["dataset"], row["cell"]) in rows:
            rows[row["dataset"], row["cell"]] = row
    names = shorten_names({format_candidate_name(row) for row in rows.values()})
    return (row | {"name": names[format_candidate_name(row)]} for row in rows.values())


def _build_dataset_comparisons(
    goal: Row,
    partitions: list[Row],
    cells: list[Row],
    searched_schemes: set[str],
    reader: CellReader,
) -> list[Comparison]:
    partition_schemes = {row["partition"]: row["scheme"] for row in partitions}
    if any(
        cell["status"] == "done" and cell["partition"] not in partition_schemes for cell in cells
    ):
        raise RunError(
            f"partitions.arrow lacks the dataset {goal['dataset']}. "
            "Copy the whole run, or repeat the command that made it."
        )

    def build_for_scheme(scheme: str) -> Comparison:
        folds = [row for row in partitions if row["scheme"] == scheme]
        # A command that was killed at startup has written planned cells but no partition rows.
        folds = folds or [_make_placeholder_row(dataset=goal["dataset"], scheme=scheme, classes=[])]
        rows = [
            row
            for row in cells
            if partition_schemes.get(row["partition"], goal["scheme"]) == scheme
        ]
        return _build_comparison(
            sorted(folds, key=lambda row: row["fold"] or 0), rows, goal, reader
        )

    current = build_for_scheme(goal["scheme"])
    current_hash = current.partition_row["version"]
    schemes = dict.fromkeys(row["scheme"] for row in reversed(partitions))
    others = [build_for_scheme(scheme) for scheme in schemes if scheme != goal["scheme"]]
    others = [
        replace(other, is_earlier=other.partition_row["version"] != current_hash)
        for other in others
        if other.candidates or other.unfinished or other.partition_row["scheme"] in searched_schemes
    ]
    current_version = _assign_titles(
        [current, *(other for other in others if not other.is_earlier)]
    )
    return current_version + _assign_titles([other for other in others if other.is_earlier])


def _build_comparison(
    folds: list[Row], rows: list[Row], goal_row: Row, reader: CellReader
) -> Comparison:
    partition_row, goal = folds[0], Goal.from_row(goal_row)
    ranked = rank_cells([row for row in rows if row["status"] == "done"], goal)
    samples = {split: [reader.get_samples(fold, split) for fold in folds] for split in SPLIT_NAMES}
    labels = {
        (fold["partition"], split): table["label"].to_pylist()
        for split, tables in samples.items()
        for fold, table in zip(folds, tables, strict=True)
        if table is not None
    }
    classes, task_kind = partition_row["classes"], get_task_kind(partition_row)
    baseline = MajorityBaseline.from_labels(classes, labels, task_kind)
    return Comparison(
        title=partition_row["dataset"],
        partitions=folds,
        samples={split: [t for t in tables if t is not None] for split, tables in samples.items()},
        candidates=[
            Candidate(
                cells[0]["name"],
                [reader.read_cell(row, classes, task_kind) for row in cells],
                goal,
                baseline,
            )
            for cells in ranked
        ],
        unfinished=[
            {**row, "epochs": reader.read_epochs(row["cell"])}
            for row in rows
            if row["status"] != "done"
        ],
        goal=goal,
        baseline=baseline,
        is_current=partition_row["scheme"] == goal_row["scheme"],
    )


def _assign_titles(comparisons: list[Comparison]) -> list[Comparison]:
    """Title each comparison with its dataset's name, plus caveats and distinguishing details."""
    remarks = []
    for comparison in comparisons:
        conditions = {
            "earlier version": comparison.is_earlier,
            "synthetic": comparison.partition_row["synthetic"],
            "leaky: split by file": comparison.is_leaky,
            f"{len(comparison.partitions)} folds": comparison.has_folds,
            "no test split": len(comparisons) > 1 and comparison.split == "val",
        }
        remarks.append([remark for remark, is_applicable in conditions.items() if is_applicable])
    remark_counts = Counter(map(tuple, remarks))
    titled = []
    for comparison, title_remarks in zip(comparisons, remarks, strict=True):
        if remark_counts[tuple(title_remarks)] > 1 and not comparison.is_current:
            title_remarks.append(f"split {comparison.partition_row['scheme'][:8]}")
        title = (
            f"{comparison.dataset} ({', '.join(title_remarks)})"
            if title_remarks
            else comparison.dataset
        )
        titled.append(replace(comparison, title=title))
    return titled


def _make_placeholder_row(**columns: object) -> Row:
    """Return a placeholder for a row that was never written: null except for `columns`."""
    return defaultdict(lambda: None, columns)
