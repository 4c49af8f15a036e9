"""Put a network that was trained once on the scale of a cross-validated model."""

from torch import Tensor

from trainables.specs.cell import IndexArray
from trainables.specs.result import CvScores
from trainables.tasks import Task

_TEMPERATURES = tuple(2 ** (step / 8) for step in range(-8, 17))


def estimate_cv_scores(
    task: Task, labels: IndexArray, logits: Tensor, reference_logits: Tensor, reference: CvScores
) -> CvScores:
    """Return the reference's cross-validated scores, plus the network's lead on validation.

    Pairing removes the effect of an unusually easy or hard validation split, and the upward bias
    of average precision in a small sample. Each model's loss is taken at its best temperature,
    since training changes confidence far more than it changes accuracy.
    """
    targets, both_logits = task.build_targets(labels), (logits, reference_logits)
    loss, paired_loss = (
        min(task.compute_loss(values / t, targets).item() for t in _TEMPERATURES)
        for values in both_logits
    )
    log_loss = max(0.0, reference.log_loss + loss - paired_loss)
    if reference.average_precision is None:
        return CvScores(log_loss, None)
    score, paired_score = (
        task.compute_metric("average_precision", labels, task.apply_activation(values).numpy())
        for values in both_logits
    )
    return CvScores(
        log_loss, min(1.0, max(0.0, reference.average_precision + score - paired_score))
    )
