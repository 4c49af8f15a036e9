"""The report compares only latencies from one measurement."""

import pytest

from analysis import load
from analysis.report.answer import build_answers
from analysis.report.exhibits import ReportContext, pareto, scores
from tests.analysis.report_helpers import build_blocks, get_column, read_answer_text
from tests.analysis.synthetic import SyntheticRun


@pytest.mark.parametrize(
    ("devices", "expected_latencies"),
    [
        (["CPU #0000000a"] * 3, [1932, 90, 300]),
        (["CPU #0000000a", "CPU #0000000b", "CPU #0000000b"], [None, 90, 300]),
        (["CPU, 2 threads, float32"] * 3, None),  # as versions 0.1 and 0.2 stored it
    ],
)
def test_report_compares_only_latencies_of_one_measurement(
    run, tmp_path, devices, expected_latencies
):
    partitions = run.add_dataset()
    for model, latency_ms, device in zip("abc", (1932, 90, 300), devices, strict=True):
        run.add_cells(
            partitions, model, 1, parameters=1, latency_ms=latency_ms, timing_device=device
        )
    together = expected_latencies == [1932, 90, 300]
    text = read_answer_text(run, tmp_path)
    assert ("fastest of these is b" in text) == together
    assert ("not measured together" in text) != together
    assert "fastest to train" not in text
    fastest = load(tmp_path).recommendation().fastest
    assert (fastest and fastest.row["model"]) == ("b" if together else None)
    costs = build_blocks(scores, run, tmp_path)["costs"]
    _, *latency_panels = build_blocks(pareto, run, tmp_path)["pareto"].draw.args[0]
    plotted = [point.cost for panel in latency_panels for point in panel.points]
    assert plotted == list(filter(None, expected_latencies or ()))
    if expected_latencies:
        assert get_column(costs, "Latency (ms)") == expected_latencies
    else:
        assert "Latency (ms)" not in [column.title for column in costs.columns]
        assert load(tmp_path).scores()["latency_ms"].tolist() == [1932, 90, 300]


def test_build_answers_does_not_rank_latencies_of_separate_runs(tmp_path):
    for model in "ab":
        run = SyntheticRun()
        run.add_cells(run.add_dataset(), model, 1, timing_device=f"CPU #0000000{model}")
        run.write(tmp_path / model)
    (answer,) = build_answers(ReportContext(load(tmp_path / "a", tmp_path / "b")))
    assert not any("fastest" in (note or "") for note in get_column(answer.table, "Note"))
