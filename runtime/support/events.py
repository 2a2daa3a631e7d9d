"""Log records that name their event, for a server's log."""

import logging
import math
import time

_REPEAT_WARNING_S = 60.0
_log = logging.getLogger(__name__)


def log_event(level: int, event: str, message: str, *, error: BaseException | None = None, **facts: object) -> None:
    _log.log(level, "%s", message, exc_info=error, extra={"facts": {"event": event, **facts}})


class Warnings:
    """It tells of each event once a minute at most, so that a fault which lasts cannot fill the log."""

    def __init__(self) -> None:
        self._warned_s: dict[str, float] = {}

    def __call__(self, event: str, message: str, error: Exception | None = None) -> None:
        if (now_s := time.monotonic()) - self._warned_s.get(event, -math.inf) >= _REPEAT_WARNING_S:
            self._warned_s[event] = now_s
            log_event(logging.WARNING, event, message, error=error)
