import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import psutil
import pytest

from analysis.report.drawing import pool
from analysis.report.drawing.pool import open_drawing_pool

pytestmark = pytest.mark.slow

# Has no ``__main__`` guard. Its jobs are larger than a pipe's buffer.
SCRIPT = """
import os, signal, sys, time, psutil
from functools import partial
from analysis.report.drawing import pool

def wait_for_signal():
    print("drawing", flush=True)
    for _ in range(10 * int(sys.argv[1])):  # one long sleep can miss a signal sent just before it
        time.sleep(0.1)

signal.signal(signal.SIGINT, signal.default_int_handler)
pool.count_usable_cores = lambda: 2
try:
    with pool.open_drawing_pool() as drawing:
        for name in range(20):
            drawing.submit_job(name, partial(len, bytes(300_000)))
        drawing.submit_job("last", wait_for_signal)
        drawing.collect_results()
except KeyboardInterrupt:
    pass
print(len(psutil.Process().children()), flush=True)
os._exit(0)  # as the CLI does
"""


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(pool, "count_usable_cores", lambda: 2)


def start_script(tmp_path, seconds):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py", str(seconds)]
    process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "drawing\n"
    return process


def test_drawing_pool_runs_a_job_in_a_worker():
    with open_drawing_pool() as drawing:
        drawing.submit_job("pid", os.getpid)
        drawing._futures["pid"].result()
        assert drawing.collect_results()["pid"] != os.getpid()


def exit_unless_in_process(pid):
    return 7 if os.getpid() == pid else os._exit(1)


def test_drawing_pool_retries_in_the_caller_if_a_worker_dies():
    with open_drawing_pool() as drawing:
        drawing.submit_job("fatal", partial(exit_unless_in_process, os.getpid()))
        assert isinstance(drawing._futures["fatal"].exception(), EOFError)
        drawing.submit_job("later", partial(abs, -8))
        assert drawing.collect_results() == {"fatal": 7, "later": 8}


def test_drawing_pool_worker_survives_an_unpicklable_job_and_a_job_that_prints():
    with open_drawing_pool() as drawing:
        drawing.submit_job("lambda", lambda: 1)
        drawing.submit_job("print", partial(print, "text", flush=True))
        drawing.submit_job("last", partial(abs, -2))
        assert drawing._futures["last"].result() == 2
        assert drawing.collect_results() == {"lambda": 1, "print": None, "last": 2}


def test_drawing_pool_raises_a_jobs_exception_in_the_caller():
    with open_drawing_pool() as drawing:
        drawing.submit_job("failing", partial(divmod, 1, 0))
        with pytest.raises(ZeroDivisionError):
            drawing.collect_results()


def test_drawing_pool_leaves_no_process_and_no_warning(tmp_path):
    assert start_script(tmp_path, 0).communicate() == ("0\n", "")


def test_drawing_pool_leaves_no_process_after_an_interrupt(tmp_path):
    process = start_script(tmp_path, 600)
    process.send_signal(signal.SIGINT)
    assert process.communicate() == ("0\n", "")


def test_drawing_pool_workers_exit_if_the_caller_is_killed(tmp_path):
    process = start_script(tmp_path, 600)
    (worker,) = process.children()
    process.kill()
    process.communicate()
    deadline = time.monotonic() + 120
    with suppress(psutil.NoSuchProcess):
        while worker.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.1)
