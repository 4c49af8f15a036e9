import subprocess
import sys

import pytest

SCRIPT = """
import atexit, sys, torchvision
from sweeps import cli

@cli.app.command()
def sample(outcome: str):
    atexit.register(print, "handler ran")
    print("buffered", end=" ")
    if outcome == "exception":
        raise KeyError("unexpected")
    sys.exit(int(outcome))

cli.main()
"""


@pytest.mark.slow
@pytest.mark.parametrize(("outcome", "exit_status"), [("0", 0), ("exception", 1)])
def test_main_flushes_output_and_runs_exit_handlers_silently(outcome, exit_status):
    finished = subprocess.run(
        [sys.executable, "-c", SCRIPT, "sample", outcome], capture_output=True, text=True
    )
    assert (finished.returncode, finished.stdout) == (exit_status, "buffered handler ran\n")
    expected = ["KeyError: 'unexpected'"] if exit_status else []
    assert finished.stderr.splitlines()[-1:] == expected
