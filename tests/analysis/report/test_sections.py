import pickle
import sys

import pytest

from analysis import RunError, load
from analysis.report import exhibits
from analysis.report.blocks import Plot, ReportTable
from analysis.report.formats import to_csv
from analysis.report.sections import build_sections
from tests.analysis.synthetic import SyntheticRun

RELEASED_CSV_HEADERS = {
    "thresholds": (
        "To be right,Confidence at least,Reach it on validation,Right on validation,Right on "
        "validation low,Right on validation high,Reach it on test,Right on test,Right on test "
        "low,Right on test high"
    ),
    "before-after": (
        'Model,Photos,Relabelled,"Before, old labels",Before,After,Gain,Gain low,Gain '
        "high,Gain on unchanged labels,Gain on unchanged labels low,Gain on unchanged labels "
        "high"
    ),
    "catching-up": (
        "Fraction,Training images,Best other model,Custom CNN less that,Custom CNN less that "
        "low,Custom CNN less that high,Corrected p,Custom CNN is"
    ),
    "confused-pairs": ("True class,Taken for,Images,Share of the true class"),
    "label-errors": ("Image,Label,Taken for,Probability"),
    "pairs": ("Model A,Model B,A less B,A less B low,A less B high,p,Corrected p,Verdict"),
    "datasets": (
        "Dataset,Classes,Images used,Groups,Training,At the smallest "
        "fraction,Validation,Test,Commonest class: accuracy"
    ),
}


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    run = SyntheticRun()
    for version in ("old", "new"):
        partitions = run.add_dataset(version=version)
        for spec in ("custom", "resnet18:frozen"):
            for fraction in (0.5, 1.0):
                settings = {"train_fraction": fraction}
                run.add_cells(partitions, spec, 0.6 * fraction, settings=settings)
        run.add_cells(partitions, "vgg16:frozen", 0.6)
    for row in run.rows["samples"]:
        row["digest"] = str(row["sample"]).encode()
    run.add_cells(run.add_dataset("easy"), "custom", 1)
    context = exhibits.ReportContext(load(run.write(tmp_path_factory.mktemp("run"))))
    return [block for section in build_sections(context) for block in section.blocks]


@pytest.mark.parametrize(("name", "expected"), RELEASED_CSV_HEADERS.items())
def test_build_sections_keeps_the_released_csv_headers(blocks, name, expected):
    table = next(b for b in blocks if isinstance(b, ReportTable) and b.name == name and b.rows)
    header = to_csv(table).removeprefix("\N{BYTE ORDER MARK}").splitlines()[0]
    assert header == expected


def test_build_sections_yields_plots_that_a_worker_can_unpickle(blocks):
    functions = [block.draw for block in blocks if isinstance(block, Plot)]
    assert len(pickle.loads(pickle.dumps(functions))) > 10


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "POSITION = 1\ndef per_dataset(context, comparison): ...",
            r"mine\.py defines no hook.*build_overview_blocks, build_dataset_blocks",
        ),
        (
            "def build_overview_blocks(context): ...\ndef appendix(context): yield",
            r"mine\.py defines the generator appendix, which is not a hook.*build_appendix_blocks",
        ),
        ("def build_overview_blocks(context): ...", r"mine\.py must set POSITION"),
    ],
)
def test_load_exhibits_rejects_an_invalid_module(tmp_path, monkeypatch, source, message):
    (tmp_path / "mine.py").write_text(source)
    monkeypatch.setattr(exhibits, "__path__", [str(tmp_path)])
    with pytest.raises(RunError, match=message):
        exhibits.load_exhibits.__wrapped__()
    del sys.modules[f"{exhibits.__name__}.mine"]
