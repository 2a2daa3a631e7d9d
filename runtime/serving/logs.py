"""Log records as lines of JSON, each with its event and the stream that it is about."""

import json
import logging
from contextvars import ContextVar
from datetime import datetime, timezone

from ...common.addresses import without_secrets

current_stream: ContextVar[str | None] = ContextVar("current_stream", default=None)
"""Set in each of a stream's threads, so that even the warnings of a sink name it."""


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
