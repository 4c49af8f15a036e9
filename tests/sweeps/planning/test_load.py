import pytest

from sweeps.planning.load import LoadSample, count_available_cores


@pytest.mark.parametrize(
    ("seconds", "available_seconds", "expected"),
    [(10, 39, 4), (10, 29, 3), (10, 2, 1), (10, 600, 4), (0.5, 0, 4)],
)
def test_count_available_cores(seconds, available_seconds, expected):
    start, end = LoadSample(100, 50), LoadSample(100 + seconds, 50 + available_seconds)
    assert count_available_cores(start, end, cpu_count=4) == expected
