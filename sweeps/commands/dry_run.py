"""`bdsweep grid --dry-run`."""

import os
from dataclasses import dataclass

from analysis.formatting.tabular import format_html_table
from analysis.ranking.names import format_cell_name, label_variants
from analysis.store.directory import Directory
from datasets_bd.errors import format_byte_count
from datasets_bd.system.garbage_collection import raise_gc_threshold
from sweeps.config.compute import Compute
from sweeps.config.sweep import Sweep
from sweeps.planning import machines
from sweeps.planning.allocation import ResourceAllocator
from sweeps.progress.display import open_progress_view
from sweeps.progress.view import View
from sweeps.run.cells import CellIndex
from sweeps.session.session import make_run_plan, prepare_datasets
from trainables.specs.cell import ResourceAllocation


@dataclass(frozen=True, repr=False)
class DryRunResult:
    run: str
    cells: list[tuple[str, ResourceAllocation | None]]
    """Each cell's label and resource allocation, which is None for a finished cell."""
    disk_bytes: int
    """The disk space that the unfinished cells need."""

    def to_table(self) -> tuple[list[str], list[list[str]]]:
        rows = [
            [
                name,
                "to train",
                f"{allocation.cpu:g}",
                f"{allocation.gpu:g}",
                format_byte_count(allocation.memory_bytes),
            ]
            if allocation
            else [name, "done"]
            for name, allocation in self.cells
        ]
        return ["cell", "state", "cores", "GPU", "memory"], rows

    def __repr__(self) -> str:
        counts = (
            f"{sum(allocation is not None for _, allocation in self.cells)} of {len(self.cells)} "
            "cells"
        )
        return (
            f"{counts} to train, which need up to {format_byte_count(self.disk_bytes)} in "
            f"{self.run}"
        )

    def _repr_html_(self) -> str:
        return format_html_table(*self.to_table())


@raise_gc_threshold()
def dry_run(
    sweep: Sweep,
    out: str | os.PathLike[str] | None = None,
    compute: Compute | None = None,
    view: View | None = None,
) -> DryRunResult:
    """List what `grid` would train on this machine. It prepares the data, but writes no run."""
    from sweeps.planning.costs import CostModel

    run, compute = Directory.from_address(out or f"runs/{sweep.name}"), compute or Compute()
    with open_progress_view(view) as view:
        plan = make_run_plan(run, sweep, prepare_datasets(sweep, compute, view.progress))
    local_machines = machines.select_gpus(
        [machines.detect_local_machine()], None if compute.address else compute.gpus
    )
    cost_model = CostModel(plan)
    demands = [cost_model.estimate_demand(cell) for cell in plan.cells]
    allocator = ResourceAllocator(
        local_machines, compute, len(demands), [demand.cost for demand in demands]
    )
    cell_index = CellIndex(run)
    rows, cells, unfinished = [plan.build_row(cell) for cell in plan.cells], [], []
    for cell, row, variant, demand in zip(
        plan.cells, rows, label_variants(rows), demands, strict=True
    ):
        name, allocation = format_cell_name(row | {"variant": variant}), None
        if not cell_index.read_intact_result(cell.id):
            allocation = allocator.allocate_resources(name, demand)
            unfinished.append(cell)
        cells.append((name, allocation))
    return DryRunResult(run.address, cells, cost_model.estimate_disk_bytes(unfinished, allocator))
