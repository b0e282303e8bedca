"""The service's log: one JSON object a line, which names the request or job that it is about."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from types import MappingProxyType

from lowtide.store.redaction import redacted
from lowtide.store.settings import load_settings

_SUBJECT: ContextVar[Mapping[str, object]] = ContextVar("subject", default=MappingProxyType({}))


def start_logging() -> None:
    """To stderr. Libraries log nothing below a warning."""
    level = logging.getLevelNamesMapping()[load_settings().log_level.upper()]
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING))
    logging.captureWarnings(True)
    for name in ("lowtide", "lowtide_workers"):
        logging.getLogger(name).setLevel(level)


@contextmanager
def logging_about(**fields: object) -> Iterator[None]:
    """Every line that this task or thread logs meanwhile has these fields too."""
    token = _SUBJECT.set({**_SUBJECT.get(), **fields})
    try:
        yield
    finally:
        _SUBJECT.reset(token)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "message": record.getMessage(),
            **_SUBJECT.get(),
            "traceback": record.exc_info and self.formatException(record.exc_info),
        }
        return json.dumps(
            {
                name: redacted(value) if isinstance(value, str) else value
                for name, value in fields.items()
                if value is not None
            }
        )
