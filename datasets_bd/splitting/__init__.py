"""Assign images to the training, validation and test splits."""
