import torch

from trainables.generators import run_to_completion
from trainables.training.loop import start_training


def build_training(job):
    return run_to_completion(start_training(job))


def train_job(job):
    training = build_training(job)
    while not training.is_finished:
        list(training.run_epoch())
    list(training.score_held_out())
    return training


def get_train_losses(training):
    return [row.train_loss for row in training.progress.history]


def assert_same_predictions(actual, expected):
    torch.testing.assert_close(actual.held_out_logits, expected.held_out_logits, rtol=0, atol=0)
