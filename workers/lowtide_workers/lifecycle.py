"""What each long-running process of the service sets up first: its log."""

import logging

from lowtide.store.monitoring.logs import JsonFormatter
from lowtide.store.settings import load_settings


def start_logging() -> None:
    """To stderr. Libraries log nothing below a warning."""
    level = logging.getLevelNamesMapping()[load_settings().log_level.upper()]
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING))
    logging.captureWarnings(True)
    for name in ("lowtide", "lowtide_workers"):
        logging.getLogger(name).setLevel(level)
