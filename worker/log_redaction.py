"""Keeps messages' contents out of Celery's log records: a podstow.submit message holds whole manifests."""

import logging

from celery.worker.consumer import consumer

from models.errors import printable
from models.spelling import shorten

_LOGGERS = (consumer.__name__, "celery.app.trace", "celery.worker.request", "celery.worker.strategy")
# Celery's own wording of these quotes the body, and the headers that repeat it.
_DISCARDED = {
    vars(consumer)[name]: cause
    for name, cause in (
        ("UNKNOWN_FORMAT", "it is not a Celery task"),
        ("UNKNOWN_TASK_ERROR", "it names a task that is not registered"),
        ("INVALID_TASK_ERROR", "it does not follow Celery's protocol"),
        ("MESSAGE_DECODE_ERROR", "it cannot be decoded, and only JSON is accepted"),
    )
}


def hide_message_contents() -> None:
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(_hide_contents)


def _hide_contents(record: logging.LogRecord) -> bool:
    vars(record).pop("data", None)  # the task's arguments, which a structured log would show
    if isinstance(record.msg, str) and (cause := _DISCARDED.get(record.msg)):
        error = record.args[0] if isinstance(record.args, tuple) and record.args else None
        if isinstance(error, KeyError):  # the task's name, or the header that is missing
            cause = f"{cause}: {printable(shorten(str(error)))}"
        elif isinstance(error, Exception):
            cause = f"{cause}: {type(error).__name__}"
        record.msg, record.args, record.exc_info = "A message is discarded, because %s", (cause,), None
    return True
