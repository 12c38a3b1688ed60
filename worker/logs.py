"""The log of a service process: JSON lines for a collector, or plain lines for a person."""

import json
import logging
import re
import sys
import traceback
from datetime import UTC, datetime

from models.errors import printable

# All that is taken from a record's `extra`. A library may put users' data there.
_FIELDS = ("cluster", "revision", "requests", "failed", "seconds")
_PASSWORD = re.compile(r"(://[^\s:/@]*:)[^\s/]+(?=@)|(password=)[^\s&]+", re.IGNORECASE)


def configure_logs(log_format: str = "auto", log_level: str = "info") -> None:
    is_text = log_format == "text" or (log_format == "auto" and sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(TextFormatter() if is_text else JsonFormatter())
    level = logging.getLevelNamesMapping()[log_level.upper()]
    # Below warnings, libraries log statements and message bodies.
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)
    logging.getLogger("podstow").setLevel(level)
    logging.captureWarnings(True)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(_entry(record), default=str)


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = _entry(record)
        line = "{time} {level} {logger}[{process}] {message}".format_map(entry)
        line += "".join(f" {field}={entry[field]}" for field in _FIELDS if field in entry)
        return "\n".join(map(printable, [line, *str(entry.get("exception", "")).splitlines()]))


def _entry(record: logging.LogRecord) -> dict[str, object]:
    entry: dict[str, object] = {
        "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
        "level": record.levelname.lower(),
        "logger": record.name,
        "process": record.process,
    }
    entry["message"] = _without_passwords(record.getMessage())
    entry |= {field: record.__dict__[field] for field in _FIELDS if field in record.__dict__}
    if record.exc_info and record.exc_info[1]:
        entry["exception"] = _without_passwords(_trace(record.exc_info[1]))
    return entry


def _trace(error: BaseException) -> str:
    """A traceback with only the first line of each message: a database quotes the row on the next."""
    parts = []
    link: traceback.TracebackException | None = traceback.TracebackException.from_exception(error)
    while link:
        headline = next(iter(link.format_exception_only())).partition("\n")[0]
        parts.append(f"Traceback (most recent call last):\n{''.join(link.stack.format())}{headline}")
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
    return "\nwhich led to:\n".join(reversed(parts))


def _without_passwords(text: str) -> str:
    return _PASSWORD.sub(r"\1\2***", text)
