"""The tuning baseline. It prints the best trial's settings as JSON.

python -m benchmarks.plain_optuna DIRECTORY SEED TRIALS IMAGE_SIZE
"""

import json
import sys
from pathlib import Path

import optuna

from benchmarks.plain import BaselineConfig, train_model


def main() -> None:
    seed, trials, image_size = map(int, sys.argv[2:])
    config = BaselineConfig(Path(sys.argv[1]), image_size=image_size)

    def objective(trial: optuna.Trial) -> float:
        width = trial.suggest_float("width", 0.25, 2, log=True)
        dropout = trial.suggest_float("dropout", 0, 0.7)
        return train_model(config, "custom", test=False, width=width, dropout=dropout)["val"]

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.enqueue_trial({"width": 1, "dropout": 0.5})
    study.optimize(objective, n_trials=trials)
    print(json.dumps(study.best_params))


if __name__ == "__main__":
    main()
