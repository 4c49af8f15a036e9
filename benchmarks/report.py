"""How long a report takes and how large its page is.

    python -m benchmarks.report [RUN] [--repeats N]

Times the report of RUN (by default, synthetic tables of 25 cells at the built-in datasets' sizes),
the same report when nothing has changed, and that of ten times the cells, made by copying them as
more seeds and as more models. Each time is that of a fresh Python process, with its imports and the
processes it draws in. RUN is only read.
"""

import argparse
import os
import platform
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.compute as pc

from analysis.store.directory import Directory
from analysis.store.tables import SCHEMAS, read_table, write_table
from tests.analysis.synthetic import make_transfer_run

SCALE_FACTOR = 10
REPORT_SCRIPT = "import sys, analysis; analysis.write_report(sys.argv[1:2], sys.argv[2])"


def replicate_run(run: str, output_directory: Path, column: str) -> str:
    """A run with each cell copied under another "seed" or "model"."""
    for name in SCHEMAS:
        table = read_table(Directory.from_address(run), name)
        if name in ("plan", "results", "epochs", "predictions"):
            replicas = [
                relabel_table(table, replica_index, column)
                for replica_index in range(1, SCALE_FACTOR)
            ]
            table = pa.concat_tables([table, *replicas])
        write_table(Directory.from_address(output_directory), name, table)
    return str(output_directory)


def relabel_table(table: pa.Table, replica_index: int, column: str) -> pa.Table:
    for name in {"cell", column} & set(table.column_names):
        if name == "seed":
            values = pc.add(table[name], 1000 * replica_index)
        else:
            values = pc.binary_join_element_wise(table[name], str(replica_index), "-")
        table = table.set_column(table.column_names.index(name), name, values)
    return table


def measure_report(label: str, run: str, output_directories: list[Path]) -> None:
    wall_seconds, cpu_seconds = [], []
    for output_directory in output_directories:
        start, before = time.perf_counter(), os.times()
        subprocess.run(
            [sys.executable, "-c", REPORT_SCRIPT, run, str(output_directory)], check=True
        )
        wall_seconds.append(time.perf_counter() - start)
        cpu_seconds.append(sum(os.times()[2:4]) - sum(before[2:4]))
    cells = len(read_table(Directory.from_address(run), "results"))
    size = (output_directories[0] / "index.html").stat().st_size / 1e6
    print(
        f"| {label} | {cells} | {median(wall_seconds):.1f} | {median(cpu_seconds):.1f} | "
        f"{size:.1f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", nargs="?")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with TemporaryDirectory() as directory:
        work_directory, run = Path(directory), options.run
        if run is None:
            run = str(make_transfer_run().write(work_directory / "synthetic"))

        def list_output_directories(name: str) -> list[Path]:
            return [work_directory / f"{name}-report-{repeat}" for repeat in range(options.repeats)]

        print(
            f"{options.run or 'Synthetic tables'}: median of {options.repeats}, on "
            f"{os.cpu_count()} {platform.machine()} cores with Python {platform.python_version()}\n"
        )
        print("| Report | Cells | Wall (s) | CPU (s) | Page (MB) |\n|---|--:|--:|--:|--:|")
        measure_report("The run", run, list_output_directories("run"))
        measure_report("Unchanged", run, list_output_directories("run"))
        for column in ("seed", "model"):
            larger = replicate_run(run, work_directory / column, column)
            measure_report(f"Ten times the {column}s", larger, list_output_directories(column))


if __name__ == "__main__":
    main()
