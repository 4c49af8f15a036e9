"""The baseline script under stock Ray Tune, one core a trial, with the script's options.

With all the cores for each trial, it would be that script and Ray's start.
"""

import json
import tempfile

import torch
from ray import tune

from benchmarks import plain
from sweeps.execution.ray_session import start_embedded_ray
from sweeps.planning.machines import detect_local_machine


def run_trial(config: dict, setup: plain.BaselineConfig) -> dict:
    return {"outcome": plain.train_model(setup, config["spec"], config["seed"])}


def main() -> None:
    setup, specs, seeds = plain.parse_arguments()
    resources = {"cpu": 1, "gpu": 0.25 * torch.cuda.is_available()}
    # Ray starts as in bdsweep, which keeps it on loopback and is quicker than a stock start.
    with start_embedded_ray(detect_local_machine()), tempfile.TemporaryDirectory() as storage:
        results = tune.Tuner(
            tune.with_resources(tune.with_parameters(run_trial, setup=setup), resources),
            param_space={
                "spec": tune.grid_search(specs[::-1]),  # VGG, the longest, first
                "seed": tune.grid_search([*range(seeds)]),
            },
            tune_config=tune.TuneConfig(reuse_actors=True),
            run_config=tune.RunConfig(storage_path=storage, verbose=0),
        ).fit()
    outcomes = {s: [r.metrics["outcome"] for r in results if r.config["spec"] == s] for s in specs}
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main()
