"""`bdsweep doctor`."""

from typing import Annotated

from typer import Exit, Option

import sweeps
from sweeps.cli.json_output import set_json_result


def doctor(
    address: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Also check this cluster's nodes, or auto.")
    ] = None,
) -> None:
    """Print diagnostics for a bug report, and any problems. Exits with 1 if there is a problem."""
    diagnosis = sweeps.doctor(address)
    machines = [{"name": name, "details": details} for name, details in diagnosis.details.items()]
    set_json_result({"machines": machines, "problems": diagnosis.problems})
    print(diagnosis)
    raise Exit(1 if diagnosis.problems else 0)
