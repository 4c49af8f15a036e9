"""Train one cell, and run or export the trained model.

`artifacts`, `tasks` and `specs` describe the work and import no torch, so that planning is fast.
`training` runs a job, and `tune_trainable` wraps that as a Ray Tune trainable.
"""
