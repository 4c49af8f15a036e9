"""Use a time budget on the cells that are most likely to give the best classifier."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product

from sweeps.planning.distillation import build_student_cell
from sweeps.policies.best.budget import TimeBudget
from sweeps.policies.best.recipes import build_finetuning_cell, build_partial_cell
from sweeps.policies.policy import Policy
from trainables.specs.cell import Cell
from trainables.specs.events import Advanced, Ended, Event, Finished
from trainables.specs.model import ModelDefinition

SMALLER_SIZES = (160, 128)
LARGER_SIZES = (320, 448)
HALVING_IMAGE_COUNTS = (500, 2000)
"""Training images in each round of successive halving, which larger datasets than the last use."""
_HALVING_TIME_FRACTION = 0.25
"""The largest fraction of the remaining time that one halving trial may take."""
_SCORING_TIME_FRACTION = 0.5
"""The same limit for scoring all held-out images, if that candidate wins."""
_MAX_LOSS_RATIO = 1.25
"""A probe can still win if its loss is within this factor of the lowest.

A larger image size or fine-tuning seldom gains more.
"""
_TRAIN_FRACTIONS = (1.0, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01)
_LAST_RESORT_TRAIN_FRACTION = 0.7
_FINETUNE_EPOCHS = (20, 10, 5, 3)
_CHEAP_BACKBONE_COUNT = 3
"""A later backbone costs more than training the last blocks of the best of these."""
_STUDENT_EPOCHS = (20, 10)
_TEACHER_TIME_FRACTION = 0.4
"""The largest fraction of the remaining time that a teacher may take."""

CellSchedule = Iterator[Cell | None]
"""Yields each cell to start, and None while it waits."""


class BestPolicy(Policy):
    """Takes the steps in the order of their expected gain per second."""

    def __init__(self, backbones: Sequence[Cell], budget: TimeBudget, slot_count: int = 1) -> None:
        """`backbones` are probes, cheapest first. `slot_count` of them can run concurrently."""
        self._backbones, self._budget, self._slot_count = backbones, budget, slot_count
        self._running: dict[str, Cell] = {}
        self._losses: dict[Cell, float] = {}
        self._teachers: set[Cell] = set()
        """Probes that exceed the limits, and so cannot win."""
        self._schedule = self._generate_schedule()

    def get_next_cells(self) -> Sequence[Cell]:
        if len(self._running) >= self._slot_count:
            return []
        if (cell := next(self._schedule, None)) is None:
            return []
        self._running[cell.id] = cell
        self._budget.record_start(cell)
        return [cell]

    def get_label(self, cell: Cell) -> str | None:
        image_count = round(cell.recipe.train_fraction * self._budget.train_count)
        return None if cell.is_ranked else f"{cell.model.name} in a race on {image_count:,} images"

    def on_event(self, event: Event) -> None:
        if isinstance(event, Advanced | Ended):
            self._budget.record_worker_ready()
        cell = self._running.pop(event.cell, None) if isinstance(event, Ended) else None
        if cell and isinstance(event, Finished) and (scores := event.result.cv_scores):
            self._losses[cell] = scores.ranking_loss

    def should_stop(self, cell: str) -> bool:
        """A cell that overruns is stopped, unless the run would then have no model."""
        return self._budget.is_exhausted and bool(self._rank_probes())

    def _generate_schedule(self) -> CellSchedule:
        if self._budget.train_count > HALVING_IMAGE_COUNTS[-1]:
            yield from self._run_successive_halving()
        else:
            yield from self._probe_backbones()
        yield from self._wait_for_running_cells()
        yield from self._pool_depths()
        yield from self._train_last_blocks()
        yield from self._increase_resolution()
        yield from self._train_last_blocks()
        yield from self._distil_larger_teacher()
        yield from self._finetune_best_candidate()

    def _probe_backbones(self) -> CellSchedule:
        """Probe each backbone, cheapest first, at the largest size that fits."""
        first, fallback = self._backbones[0], self._select_fallback()
        yield from self._start_first_feasible(_get_size_variants(fallback))
        for index, backbone in enumerate(self._backbones[1:], 1):
            if index == _CHEAP_BACKBONE_COUNT:
                leaders = self._get_competitive_probes()
                yield from self._start_first_feasible(map(build_partial_cell, leaders))
            get_variants = _get_second_backbone_variants if index == 1 else _get_size_variants
            yield from self._start_first_feasible(get_variants(backbone))
            if index == 1 and fallback in self._get_competitive_probes():
                yield from self._start_first_feasible(_get_size_variants(first))
            if len(self._rank_probes()) > 1:  # the cheapest backbone alone says little
                yield from self._pool_depths()

    def _select_fallback(self) -> Cell:
        """Return the first backbone, at its smallest size if the second one needs the time.

        The second is usually more accurate at 128 px than the first is at 224 px.
        """
        first, budget = self._backbones[0], self._budget
        if len(self._backbones) == 1 or self._slot_count > 1:
            return first
        if finished := next(filter(budget.get_result, _get_size_variants(first)), None):
            return finished
        second, smallest = self._backbones[1], _get_size_variants(first)[-1]
        if not budget.can_run(first) or budget.can_run(
            second, 1 - budget.estimate_time_fraction(first)
        ):
            return first
        spare_fraction = 1 - budget.estimate_time_fraction(smallest)
        variants = _get_second_backbone_variants(second)
        return smallest if any(budget.can_run(v, spare_fraction) for v in variants) else first

    def _run_successive_halving(self) -> CellSchedule:
        """Train a fallback model, halve the backbones on growing subsets, then probe the best."""
        train_count = self._budget.train_count
        fractions = [round(image_count / train_count, 4) for image_count in HALVING_IMAGE_COUNTS]
        initial_fractions = [
            *(f for f in _TRAIN_FRACTIONS if fractions[0] < f <= fractions[-1]),
            fractions[0],
        ]
        yield from self._start_first_feasible(
            resized.with_settings(train_fraction=fraction)
            for backbone in self._backbones
            for resized in _get_size_variants(backbone)
            for fraction in initial_fractions
        )
        candidates = [
            e for b in self._backbones if (e := self._select_halving_candidate(b, fractions[0]))
        ]
        for fraction in fractions:
            trials = {
                b.with_settings(train_fraction=fraction).as_trial(subsamples_validation=True): b
                for b in candidates
            }
            for trial, backbone in trials.items():
                # A trial is useful only if there is also time to score all held-out images.
                if self._budget.can_run(backbone.with_settings(train_fraction=fraction)):
                    yield from self._start_first_feasible([trial], _HALVING_TIME_FRACTION)
            yield from self._wait_for_running_cells()
            ranked = sorted(trials.keys() & self._losses.keys(), key=self._losses.__getitem__)
            candidates = [
                trials[trial] for trial in ranked[: max(2, len(ranked) // 2)]
            ] or candidates
        for backbone in candidates:
            larger_fractions = (f for f in _TRAIN_FRACTIONS if f > fractions[0])
            yield from self._start_first_feasible(
                backbone.with_settings(train_fraction=f) for f in larger_fractions
            )

    def _select_halving_candidate(self, backbone: Cell, fraction: float) -> Cell | None:
        """Return the backbone at the largest image size that leaves time for the halving rounds."""
        for resized in _get_size_variants(backbone):
            if self._budget.can_run(
                resized.with_settings(train_fraction=fraction), _SCORING_TIME_FRACTION
            ):
                return resized
        return None

    def _pool_depths(self) -> CellSchedule:
        """Solve a `multiprobe` for each probe that can still win. It needs no further pass."""
        for probe in self._get_competitive_probes():
            yield from self._start_first_feasible([probe.with_regime("multiprobe")])

    def _train_last_blocks(self) -> CellSchedule:
        """Train `partial` for each backbone that can still win, at its best image size."""
        for probe in _get_first_cell_per_model(self._get_competitive_probes()):
            if probe.recipe.train_fraction == 1:
                yield from self._start_first_feasible([build_partial_cell(probe)])

    def _increase_resolution(self) -> CellSchedule:
        """Raise the resolution of each backbone that can still win, for as long as that helps."""
        improving_models = {backbone.model for backbone in self._backbones}
        for size in LARGER_SIZES:
            for probe in _get_first_cell_per_model(self._get_competitive_probes()):
                if probe.model in improving_models and probe.recipe.image_size < size:
                    yield from self._start_first_feasible([probe.with_settings(image_size=size)])
            yield from self._wait_for_running_cells()
            yield from self._pool_depths()
            best = _get_first_cell_per_model(self._rank_probes())
            improving_models &= {probe.model for probe in best if probe.recipe.image_size >= size}

    def _distil_larger_teacher(self) -> CellSchedule:
        """Probe the backbones that exceed the limits, and distil the best into the leader."""
        if not (probes := self._rank_probes()) or (leader := probes[0]).model.code:
            return

        def build_students(teacher: Cell) -> list[Cell]:
            model = replace(leader.model, regime="finetune")
            size = min(leader.recipe.image_size, teacher.recipe.image_size)
            return [
                build_student_cell(teacher, model, epochs=epochs, image_size=size)
                for epochs in _STUDENT_EPOCHS
            ]

        for backbone in self._backbones:
            if (
                self._budget.exceeds_limits(backbone)
                and self._budget.can_run(backbone, _TEACHER_TIME_FRACTION, is_teacher=True)
                and self._budget.can_run(build_students(backbone)[-1], 1 - _TEACHER_TIME_FRACTION)
            ):
                self._teachers.add(backbone)
                yield backbone
            yield from self._wait_for_running_cells()
        teacher = min([leader, *self._teachers & self._losses.keys()], key=self._losses.__getitem__)
        if teacher != leader:
            yield from self._start_first_feasible(build_students(teacher))

    def _finetune_best_candidate(self) -> CellSchedule:
        """Fine-tune the best competitive probe that fits the budget, for as many epochs as fit."""
        full_probes = (
            p
            for p in self._get_competitive_probes()
            if p.recipe.train_fraction == 1 and not p.model.code
        )
        yield from self._start_first_feasible(
            build_finetuning_cell(probe, epochs)
            for probe in full_probes
            for epochs in _FINETUNE_EPOCHS
        )

    def _start_first_feasible(
        self, cells: Iterable[Cell], time_fraction: float = 1
    ) -> CellSchedule:
        """An overrun is planned only if the run would otherwise have no model."""
        overrun_options = (False,) if self._budget.has_started_cell else (False, True)
        for may_overrun, cell in product(overrun_options, cells):
            if cell in self._losses or cell.id in self._running:
                return
            if self._budget.can_run(cell, time_fraction, may_overrun=may_overrun):
                yield self._request_side_outputs(cell)
                return

    def _request_side_outputs(self, cell: Cell) -> Cell:
        """A pass also stores what the steps that follow a probe need."""
        if not _is_plain_probe(cell):
            return cell
        side_outputs = self._budget.select_side_outputs(cell, build_partial_cell(cell))
        if cell.recipe.train_fraction < 1:
            side_outputs = replace(side_outputs, depth=0)
        return replace(cell, side_outputs=side_outputs)

    def _wait_for_running_cells(self) -> Iterator[None]:
        while self._running:
            yield None

    def _rank_probes(self) -> list[Cell]:
        """Return the finished probes that were scored on all held-out images, best first."""
        probes = [c for c in self._losses if _is_plain_probe(c) and c.is_ranked]
        return sorted((p for p in probes if p not in self._teachers), key=self._losses.__getitem__)

    def _get_competitive_probes(self) -> list[Cell]:
        ranked = self._rank_probes()
        return [p for p in ranked if self._losses[p] <= _MAX_LOSS_RATIO * self._losses[ranked[0]]]


def _is_plain_probe(cell: Cell) -> bool:
    return cell.model.traits.is_frozen and not cell.model.traits.pools_depths


def _get_first_cell_per_model(cells: Iterable[Cell]) -> list[Cell]:
    first: dict[ModelDefinition, Cell] = {}
    for cell in cells:
        first.setdefault(cell.model, cell)
    return list(first.values())


def _get_size_variants(backbone: Cell) -> list[Cell]:
    smaller = (size for size in SMALLER_SIZES if size < backbone.recipe.image_size)
    return [backbone, *(backbone.with_settings(image_size=size) for size in smaller)]


def _get_second_backbone_variants(backbone: Cell) -> list[Cell]:
    """It is often far better than the first, so as a last resort it omits some training images."""
    variants = _get_size_variants(backbone)
    return [*variants, variants[-1].with_settings(train_fraction=_LAST_RESORT_TRAIN_FRACTION)]
