"""Replay the choice of `best` on finished runs, with fewer of its steps allowed to win.

    python -m benchmarks.selection RUN...

Each column gives the test errors of the model with the lowest loss among that regime and those to
its left. The last line pools the runs, and compares the winner with the best plain probe.
"""

import argparse

import numpy as np

from analysis import load
from analysis.statistics.intervals import compute_paired_difference

REGIMES = ("probe", "multiprobe", "partial", "finetune")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN")
    correct_by_run, groups = [], []
    print("| Run | Test images |", " | ".join(REGIMES), "| Winner |")
    for path in parser.parse_args().runs:
        (comparison,) = load(path).comparisons
        ranked = sorted(comparison.candidates, key=lambda c: c.row["cv_log_loss"])
        winners = [
            next(c for c in ranked if c.row["regime"] in REGIMES[:count])
            for count in range(1, len(REGIMES) + 1)
        ]
        tests = [winner.cells[0].predictions["test"] for winner in winners]
        correct = np.array([test.predicted == test.images.truth for test in tests], int)
        correct_by_run.append(correct)
        groups += [f"{path} {group}" for group in tests[0].images.groups]
        errors = " | ".join(map(str, (1 - correct).sum(1)))
        print(f"| {comparison.dataset} | {correct.shape[1]} | {errors} | {winners[-1].name} |")
    correct = np.concatenate(correct_by_run, axis=1)
    group_ids = np.unique(groups, return_inverse=True)[1]
    difference = compute_paired_difference(
        np.ones(len(groups), int), correct[-1:], correct[:1], group_ids, "test"
    )
    errors = " | ".join(map(str, (1 - correct).sum(1)))
    print(f"| All | {len(groups)} | {errors} | {difference} |")


if __name__ == "__main__":
    main()
