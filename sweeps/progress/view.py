"""The base class of progress views."""

from trainables.specs.events import Event


class View:
    """Shows nothing. Pass one to a command for silence, or a subclass to follow its progress."""

    def note(self, text: str) -> None:
        """Display a message to the user."""

    def show_baseline(self, text: str) -> None:
        """The majority-class baseline of the validation scores that events will report."""

    def progress(self, what: str, done: int, total: int | None) -> None:
        """Report progress in a step before or after training, such as decoding images."""

    def on_event(self, event: Event) -> None:
        """Handle an event of a cell."""
