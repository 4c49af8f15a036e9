"""`bdsweep demo`."""

import os

import datasets_bd
from sweeps.commands.grid import grid
from sweeps.config.compute import Compute
from sweeps.config.sweep_file import load_sweep
from sweeps.progress.display import open_progress_view
from sweeps.progress.view import View
from sweeps.session.outcome import Outcome

_RECIPE = {"image_size": 48, "epochs": 8, "batch_size": 16}


def demo(
    out: str | os.PathLike[str] | None = None,
    compute: Compute | None = None,
    view: View | None = None,
) -> Outcome:
    """Train the five default models on five small synthetic datasets, with a reduced recipe."""
    with open_progress_view(view) as view:
        view.note("The demo's images are synthetic: its scores say nothing about real data.")
        datasets = datasets_bd.draw_demo(_RECIPE["image_size"], progress=view.progress)
        sweep = load_sweep(
            datasets=[dataset.name for dataset in datasets], keep="best", recipe=_RECIPE
        )
        return grid(sweep.model_copy(update={"name": "demo"}), out, compute, view)
