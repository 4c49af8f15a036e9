"""An Optuna study, driven by ask and tell.

Tune's `OptunaSearch` is not used. It tells Optuna that a pruned trial completed, scores the last
epoch and not the best, leaves a diverged trial running, and repeats itself when it is reopened.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.exceptions import ExperimentalWarning
from optuna.samplers import BaseSampler, QMCSampler, TPESampler
from optuna.trial import FrozenTrial, Trial, TrialState

from analysis.ranking.rule import Goal, rank_cells
from analysis.store.directory import Directory
from sweeps.config.sweep import SearchConfig
from sweeps.errors import SweepError
from sweeps.policies.search.journal import RunJournalBackend
from sweeps.policies.search.space import SearchSpace, limit_width_range, make_space
from trainables.artifacts.blobs import compute_fingerprint
from trainables.specs.cell import Cell
from trainables.specs.result import EpochScores

_SOBOL_TRIALS = 8
"""These follow the baseline and cover the space evenly. Random trials often miss a whole region."""


def make_pruner(epochs: int) -> optuna.pruners.BasePruner:
    """After 40% of its epochs, a trial is pruned if it is in the worst quarter of completed trials.

    Stricter rules discard the models that start slowly and end best. In replayed searches, pruning
    below the median from the second epoch cost the winner 3 points of test accuracy.
    """
    return optuna.pruners.PercentilePruner(
        75, n_startup_trials=5, n_warmup_steps=max(2, round(0.4 * epochs))
    )


def create_sampler(space: SearchSpace, seed: int, trial_number: int) -> BaseSampler:
    """TPE is seeded by `trial_number` too, so that a reopened study repeats no sample."""
    if trial_number > _SOBOL_TRIALS:
        trial_seed = int(np.random.SeedSequence([seed, trial_number]).generate_state(1)[0])
        return TPESampler(n_startup_trials=_SOBOL_TRIALS // 2, seed=trial_seed)
    with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
        return _SobolSampler(space, seed)


class SearchStudy:
    """Trial 0 is the baseline. Each change is saved before the work that follows from it."""

    def __init__(
        self, run: Directory, dataset: str, baseline: Cell, settings: SearchConfig, seeds: int
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.dataset, self.baseline, self.settings = dataset, baseline, settings
        self.space = limit_width_range(
            make_space(baseline, settings), baseline, settings.max_parameters
        )
        if all(distribution.single() for distribution in self.space.values()):
            raise SweepError("search.space fixes every setting, so there is nothing to search.")
        identity = settings.model_dump(exclude={"trials", "timeout"})
        key = compute_fingerprint(baseline.as_trial().id, identity, seeds)[:8]
        self.name = f"{baseline.model.spec}-{dataset}-{key}"
        self._journal = RunJournalBackend(run)
        self._storage = optuna.storages.JournalStorage(self._journal)
        self._study = optuna.create_study(
            storage=self._storage,
            study_name=self.name,
            directions=["maximize", "minimize"] if settings.pareto else ["maximize"],
            pruner=make_pruner(baseline.recipe.epochs),
            load_if_exists=True,
        )

    @property
    def trials(self) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False)

    @property
    def remaining_trial_count(self) -> int:
        """The number of trials still to start, including those lost to a transient fault."""
        used_count = sum(not trial.user_attrs.get("lost") for trial in self.trials)
        return max(0, self.settings.trials - used_count)

    def get_interrupted_trials(self) -> list[Trial]:
        """Return the trials that an earlier command started and did not finish."""
        study_id = self._storage.get_study_id_from_name(self.name)
        get_trial_id = self._storage.get_trial_id_from_study_id_trial_number
        running = [trial for trial in self.trials if trial.state == TrialState.RUNNING]
        return [Trial(self._study, get_trial_id(study_id, trial.number)) for trial in running]

    def ask(self) -> Trial:
        """Start a trial, whose `settings` user attribute holds the values to train with."""
        previous_settings = [trial.user_attrs["settings"] for trial in self.trials]
        self._study.sampler = create_sampler(self.space, self.settings.seed, len(previous_settings))
        space, settings = self.space, {key: self.baseline.settings[key] for key in self.space}
        if not previous_settings:
            # The sampler rejects a value outside its range, such as a weight decay of 0.
            space = {key: d for key, d in space.items() if d.low <= settings[key] <= d.high}
            self._study.enqueue_trial({key: settings[key] for key in space})
        trial = self._study.ask(dict(space))
        if previous_settings:
            rounded = {key: float(f"{value:.4g}") for key, value in trial.params.items()}
            is_in_range = all(d.low <= rounded[key] <= d.high for key, d in space.items())
            settings = rounded if is_in_range and rounded not in previous_settings else trial.params
        trial.set_user_attr("settings", settings)
        self._journal.write_journal()
        return trial

    def report_score(self, trial: Trial, curve: Sequence[EpochScores]) -> None:
        """Report the trial's best score so far, which is also what it is ranked by."""
        if not self.settings.pareto:  # Optuna takes no intermediate values with two objectives
            with warnings.catch_warnings(action="ignore"):  # a resumed trial repeats some epochs
                best_score, _ = max(epoch.get_validation_scores() for epoch in curve)
                trial.report(best_score, len(curve))

    def should_prune(self, trial: Trial) -> bool:
        return self.settings.prune and not self.settings.pareto and trial.should_prune()

    def tell(self, trial: Trial, state: TrialState, attributes: dict[str, Any]) -> None:
        for key, value in attributes.items():
            trial.set_user_attr(key, value)
        values = [attributes.get("score", 0), attributes["parameters"]][: 1 + self.settings.pareto]
        self._study.tell(trial, values if state == TrialState.COMPLETE else None, state)
        self._journal.write_journal()

    def get_best_trial(self) -> FrozenTrial | None:
        """Return the best completed trial by the ranking rule. The earlier trial wins a tie."""
        goal = Goal(self.baseline.recipe.metric, self.settings.max_parameters)
        common_columns: dict[str, Any] = {"model": "", "regime": "", "seed": 0, "cell": ""}
        rows = [
            common_columns
            | t.user_attrs
            | {"variant": f"{t.number:09}", goal.ranking_column: t.user_attrs["score"]}
            for t in self.trials
            if t.state == TrialState.COMPLETE
        ]
        best = next(
            (cells[0] for cells in rank_cells(rows, goal) if goal.is_within_limits(cells[0])), None
        )
        return self.trials[int(best["variant"])] if best else None

    def compute_importances(self) -> dict[str, float]:
        """Return parameter importances, or {} until four trials beside the baseline complete."""
        complete = [t for t in self.trials if t.state == TrialState.COMPLETE and t.number > 0]
        if len(complete) < 4:
            return {}
        with warnings.catch_warnings(action="ignore"):
            # Optuna explains the trials with the lowest target, so the score is negated.
            return optuna.importance.get_param_importances(
                self._study, params=list(self.space), target=lambda trial: -trial.values[0]
            )


class _SobolSampler(QMCSampler):
    """Samples the full space. Optuna's infers it from the first trial, which may omit settings."""

    def __init__(self, space: SearchSpace, seed: int) -> None:
        super().__init__(scramble=True, seed=seed)
        self._space = space

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return {
            key: distribution
            for key, distribution in self._space.items()
            if trial.number and not distribution.single()
        }
