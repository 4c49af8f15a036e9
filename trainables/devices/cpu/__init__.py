"""Faster layers, workarounds and allocator settings for CPUs."""
