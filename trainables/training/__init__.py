"""The trainers, the training loop, checkpoints and output files."""
