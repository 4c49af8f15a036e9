from pathlib import Path

import numpy as np
import pytest

from analysis import write_report
from tests.analysis.synthetic import SPECIAL_NAMES, TRANSFER_ACCURACIES, SyntheticRun
from tests.browser import browser as browser
from tests.browser import create_context as create_context


@pytest.fixture
def run():
    return SyntheticRun()


@pytest.fixture(scope="session")
def report_directory(tmp_path_factory):
    """The directory of one report that has every kind of section and block."""
    run = SyntheticRun()
    partitions = run.add_dataset("ধান <b>$x$", SPECIAL_NAMES, images=600, group_size=2)
    for spec, accuracy in TRANSFER_ACCURACIES.items():
        for fraction in (0.25, 1.0):
            run.add_cells(
                partitions, spec, accuracy * fraction**0.3, settings={"train_fraction": fraction}
            )
    run.add_cells(
        partitions, "net.py:build:scratch", 0, status="failed", error="<script>x()</script>"
    )
    run.add_cells(partitions, "vit_tiny:frozen", 0, status="missing")

    (road,) = run.add_dataset("road", 2, 340, test=False, split_by="file")
    run.add_cell(road, "resnet18:frozen", 1.0)
    run.add_cell(road, "vgg16:scratch", {"val": np.zeros(68, int)}, sharing=2)
    run.add_study([road], finished=False)
    return Path(write_report([run.write(tmp_path_factory.mktemp("run"))])).parent
