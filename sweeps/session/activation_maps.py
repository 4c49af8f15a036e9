"""Store class activation maps for the images in the report, so that the report needs no torch."""

import io
from typing import TYPE_CHECKING

import numpy as np

import analysis
from analysis.ranking.names import format_candidate_name
from analysis.ranking.rule import Goal, get_current_cells, rank_cells
from sweeps.planning.plan import Plan
from sweeps.progress.view import View
from sweeps.run.cells import get_cell_directory
from sweeps.run.tables import Row, RunTables
from sweeps.run.winner import has_weights
from trainables.errors import ModelError, NoSpatialLayerError

if TYPE_CHECKING:
    from analysis.results.examples import ExampleImage
    from datasets_bd import Dataset


def store_activation_maps(tables: RunTables, plan: Plan, view: View) -> None:
    """Compute any missing maps of the top-ranked model on each split scheme, and flush `tables`."""
    schemes = {data.partition.scheme: data for data in plan.data.values()}
    top_cells = {
        scheme: _get_top_model_cells(tables, data.name, scheme) for scheme, data in schemes.items()
    }
    stale = [
        scheme
        for scheme, cells in top_cells.items()
        if cells.keys() != set(tables.select_rows("activation_maps", scheme)["cell"].to_pylist())
    ]
    if not stale:
        return
    from analysis.results.examples import select_examples

    view.progress("Computing activation maps", 0, None)
    for comparison in analysis.load(tables.run.address).comparisons:
        if (scheme := comparison.partition_row["scheme"]) in stale and comparison.candidates:
            displayed, rows = select_examples(comparison), []
            cases = {case.sample_key: case for case in (*displayed.failures, *displayed.samples)}
            for cell, row in top_cells[scheme].items():
                partition_cases = [
                    case for key, case in cases.items() if key[0] == row["partition"]
                ]
                maps = (
                    _compute_map_rows(tables, row, partition_cases, schemes[scheme].dataset, view)
                    if partition_cases
                    else []
                )
                rows += [{"scheme": scheme, "cell": cell} | map_row for map_row in maps or [{}]]
            tables.put_rows("activation_maps", scheme, rows)
    tables.write_changes()


def _get_top_model_cells(tables: RunTables, dataset: str, scheme: str) -> dict[str, Row]:
    """Return the top-ranked model's best cell in each fold, by id, if it has weights."""
    (goal,) = tables.select_rows("goals", dataset).to_pylist()
    results, partitions = (tables[name].to_pylist() for name in ("results", "partitions"))
    ranked = rank_cells(
        get_current_cells(results, partitions, goal | {"scheme": scheme}), Goal.from_row(goal)
    )
    best = {row["partition"]: row for cells in ranked[:1] for row in reversed(cells)}
    return {row["cell"]: row for row in best.values() if has_weights(tables.run, row)}


def _compute_map_rows(
    tables: RunTables, cell: Row, cases: list["ExampleImage"], dataset: "Dataset", view: View
) -> list[Row]:
    from PIL import Image

    from trainables.inference.activation_maps import draw_overlay
    from trainables.inference.trained_model import TrainedModel

    samples, rows = np.array([case.sample_key[1] for case in cases]), []
    try:
        trained_model = TrainedModel.load_from(get_cell_directory(tables.run, cell["cell"]))
        pixels = np.concatenate(
            list(trained_model.decoding_options.iter_batches(dataset, samples, "", None))
        )
        # Use the CPU, since this machine's GPUs may be allocated to a cluster.
        maps = trained_model.create_activation_mapper(gpu=False)(
            pixels, np.array([case.predicted_class for case in cases])
        )
    except NoSpatialLayerError:
        return []
    except (ModelError, RuntimeError) as error:  # a failed map must not discard the results
        view.note(
            f"The report has no activation maps of {format_candidate_name(cell)}: {error!s:.200}"
        )
        return []
    for sample, image, activation in zip(samples, pixels, maps, strict=True):
        jpeg = io.BytesIO()
        Image.fromarray(draw_overlay(image, activation, size=128)).save(jpeg, "JPEG", quality=80)
        rows.append({"sample": int(sample), "jpeg": jpeg.getvalue()})
    return rows
