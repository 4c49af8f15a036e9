from benchmarks.contests import BenchmarkRun, append_run, read_runs, summarise_runs

GROUPS = {"a": ["a1", "a2", "a3", "a4"], "b": ["b1", "b2", "b3", "b4"]}


def build_run_pair(dataset, device, marks, baseline_marks):
    shared = {"dataset": dataset, "seed": 0, "partition": dataset, "device": device, "model": "m"}
    return [
        BenchmarkRun(
            **shared, name="grid", rival="", budget=None, seconds=100, marks=baseline_marks
        ),
        BenchmarkRun(**shared, name="best", rival="grid", budget=10, seconds=9, marks=marks),
    ]


def test_summarise_runs_pools_datasets_but_not_devices(tmp_path):
    file = tmp_path / "runs.jsonl"
    for run in [
        *build_run_pair("a", "cpu", "....", "..xx"),
        *build_run_pair("b", "cpu", "...x", "...x"),
        *build_run_pair("a", "gpu", "xxxx", "...."),
        *build_run_pair("not asked for", "cpu", "xxxx", "...."),
    ]:
        append_run(file, run)
    lines = list(summarise_runs(read_runs(file), GROUPS))
    assert [line.partition(" points")[0] for line in lines] == [
        "best against grid, on cpu",
        "  a: 1 splits, 100.0% in 9 s against 50.0% in 100 s, +50.0",
        "  b: 1 splits, 75.0% in 9 s against 75.0% in 100 s, +0.0",
        "  all: 2 splits, 87.5% in 9 s against 62.5% in 100 s, +25.0",
        "best against grid, on gpu",
        "  a: 1 splits, 0.0% in 9 s against 100.0% in 100 s, -100.0",
        "  all: 1 splits, 0.0% in 9 s against 100.0% in 100 s, -100.0",
    ]
    assert lines[3].endswith("1 errors against 3; 90% to 90% of the budget")
