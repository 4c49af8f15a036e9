"""Which inference timings can be compared: only those of one interleaved measurement.

The `timing_device` column of `results` ends with the measurement's identifier. Versions 0.1 and
0.2 timed each network separately and stored none.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from analysis.ranking.rule import Row

TIMED_SEPARATELY = "timed separately"

_MEASUREMENT_ID = re.compile(r" #([0-9a-f]{8})$")


def format_timing_device(device: str, measurement_id: str) -> str:
    return f"{device} #{measurement_id}"


def get_measurement_id(row: Row) -> str | None:
    match = _MEASUREMENT_ID.search(row["timing_device"] or "")
    return match[1] if match else None


def get_device_name(row: Row) -> str:
    return _MEASUREMENT_ID.sub("", row["timing_device"] or "")


def select_comparable[Key](rows: Mapping[Key, Sequence[Row]]) -> dict[Key, Row]:
    """For each key that has one, a row from the measurement that covers the most keys.

    Between measurements that cover equally many, the one with the earliest key is used.
    """
    by_measurement = {
        key: {id_: row for row in key_rows if (id_ := get_measurement_id(row))}
        for key, key_rows in rows.items()
    }
    key_counts = Counter(id_ for measurements in by_measurement.values() for id_ in measurements)
    selected_id = max(key_counts, key=key_counts.__getitem__, default="")
    return {key: ids[selected_id] for key, ids in by_measurement.items() if selected_id in ids}
