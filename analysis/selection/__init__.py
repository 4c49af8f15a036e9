"""Recommend a model, select an ensemble, and estimate the data needed to break a tie."""
