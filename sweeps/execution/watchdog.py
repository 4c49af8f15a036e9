"""Detect hung trials after a command's deadline."""

import time

HEARTBEAT_TIMEOUT_SECONDS = 20
"""A worker reports every two seconds, or after every batch if those take longer."""


class Watchdog:
    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._last_heartbeats: dict[str, float] = {}
        self._max_interval = 0.0

    def record_heartbeat(self, trial_id: str, suspend_timeout: bool) -> None:
        """Record an event. With `suspend_timeout`, the trial has no timeout until the next one."""
        now = time.monotonic()
        self._max_interval = max(self._max_interval, now - self._last_heartbeats.pop(trial_id, now))
        if not suspend_timeout:
            self._last_heartbeats[trial_id] = now

    def reset_timers(self) -> None:
        """Restart every timer, because the driver was blocked and could not receive events."""
        self._last_heartbeats = dict.fromkeys(self._last_heartbeats, time.monotonic())

    def remove_trial(self, trial_id: str) -> None:
        self._last_heartbeats.pop(trial_id, None)

    def find_hung_trials(self) -> dict[str, float]:
        """Return the seconds since each hung trial's last event. Slow batches raise the timeout."""
        now, timeout = time.monotonic(), max(HEARTBEAT_TIMEOUT_SECONDS, 3 * self._max_interval)
        if now < self._deadline:
            return {}
        return {
            trial_id: now - last_heartbeat
            for trial_id, last_heartbeat in self._last_heartbeats.items()
            if now - last_heartbeat > timeout
        }
