"""bdsweep's Python API. Each CLI command is one of these functions.

They are imported on first use, so that `bdsweep --help` loads no heavy dependency.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sweeps.commands.best import best as best
    from sweeps.commands.calibrate import calibrate as calibrate
    from sweeps.commands.check import check_labels as check_labels
    from sweeps.commands.correct import correct_labels as correct_labels
    from sweeps.commands.demo import demo as demo
    from sweeps.commands.distill import distill as distill
    from sweeps.commands.doctor import doctor as doctor
    from sweeps.commands.dry_run import dry_run as dry_run
    from sweeps.commands.evaluate import evaluate as evaluate
    from sweeps.commands.export import export as export
    from sweeps.commands.export import load_model as load_model
    from sweeps.commands.grid import grid as grid
    from sweeps.commands.grid import run_policy as run_policy
    from sweeps.commands.predict import predict as predict
    from sweeps.commands.refit import refit as refit
    from sweeps.commands.status import status as status
    from sweeps.commands.tune import tune as tune
    from sweeps.config.compute import Compute as Compute
    from sweeps.config.sweep_file import load_sweep as load_sweep
    from sweeps.errors import SweepError as SweepError
    from sweeps.progress.view import View as View

_MODULE_BY_NAME = {
    "Compute": "config.compute",
    "SweepError": "errors",
    "View": "progress.view",
    "best": "commands.best",
    "calibrate": "commands.calibrate",
    "check_labels": "commands.check",
    "correct_labels": "commands.correct",
    "demo": "commands.demo",
    "distill": "commands.distill",
    "doctor": "commands.doctor",
    "dry_run": "commands.dry_run",
    "evaluate": "commands.evaluate",
    "export": "commands.export",
    "grid": "commands.grid",
    "load_model": "commands.export",
    "load_sweep": "config.sweep_file",
    "predict": "commands.predict",
    "refit": "commands.refit",
    "run_policy": "commands.grid",
    "status": "commands.status",
    "tune": "commands.tune",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> object:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
