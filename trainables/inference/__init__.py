"""Prediction, ensembles, activation maps and timing of trained models."""
