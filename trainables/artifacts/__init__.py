"""Input files: blobs, decoded images, weights and user code. Imports no torch."""
