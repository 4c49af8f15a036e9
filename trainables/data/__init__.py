"""Batch loading and augmentation."""
