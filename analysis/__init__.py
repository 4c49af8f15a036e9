"""Compute scores, statistics and the report from a run's tables, without torch or Ray.

The public names are imported on first use, so that importing the `store` sub-package stays fast.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from analysis.errors import RunError

if TYPE_CHECKING:
    from analysis.report.write import write_report
    from analysis.run import Run, compare, load
    from analysis.statistics.intervals import Difference, Estimate

__all__ = ["Difference", "Estimate", "Run", "RunError", "compare", "load", "write_report"]

_MODULES = {
    "Difference": "statistics.intervals",
    "Estimate": "statistics.intervals",
    "Run": "run",
    "compare": "run",
    "load": "run",
    "write_report": "report.write",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
