"""Log records that name their event and their stream, and a server's log of them as lines of JSON."""

import json
import logging
import math
import time
from contextvars import ContextVar
from datetime import datetime, timezone

from ...common.addresses import without_secrets

current_stream: ContextVar[str | None] = ContextVar("current_stream", default=None)
"""Set in each of a stream's threads, so that even the warnings of a sink name it."""
_REPEAT_WARNING_S = 60.0
_log = logging.getLogger(__name__)


def log_event(level: int, event: str, message: str, *, error: BaseException | None = None, **facts: object) -> None:
    _log.log(level, "%s", message, exc_info=error, extra={"facts": {"event": event, **facts}})


class Warnings:
    """It tells of each event once a minute at most, so that a fault which lasts cannot fill the log."""

    def __init__(self, *, once: bool = False) -> None:
        self._repeat_s = math.inf if once else _REPEAT_WARNING_S
        self._warned_s: dict[str, float] = {}

    def __call__(self, event: str, message: str, error: Exception | None = None) -> None:
        if (now_s := time.monotonic()) - self._warned_s.get(event, -math.inf) >= self._repeat_s:
            self._warned_s[event] = now_s
            log_event(logging.WARNING, event, message, error=error)


class JsonLines(logging.Formatter):
    """ASCII only, so a line holds nothing that a terminal would obey."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, timezone.utc).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": "notice",
            "stream": current_stream.get(),
            "message": without_secrets(record.getMessage()),
            **getattr(record, "facts", {}),
        }
        if record.exc_info:
            line["traceback"] = without_secrets(self.formatException(record.exc_info))
        return json.dumps(line, default=str)
