"""Logistic regression on frozen features, and label scores based on it."""
