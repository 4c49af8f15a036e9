"""Detect low-quality images, and parse and apply the decisions of a label review."""
