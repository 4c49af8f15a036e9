"""The exception for invalid user input."""


class SweepError(ValueError):
    """A sweep cannot run as requested. The message gives the cause and the remedy."""
