"""Structured logs on stderr: JSON lines, or aligned text on a terminal."""

import logging
import sys

import structlog
from structlog.typing import Processor


def configure(level: str) -> None:
    """Takes in the standard library's loggers too, so that the engine's and uvicorn's lines have one form."""
    stamps: list[Processor] = [
        structlog.stdlib.add_log_level,
        structlog.stdlib.add_logger_name,
        structlog.processors.TimeStamper("iso"),
        structlog.processors.format_exc_info,  # as plain text: a richer form would show locals, and so keys
    ]
    formatter = structlog.stdlib.ProcessorFormatter
    structlog.configure(
        [structlog.stdlib.filter_by_level, *stamps, formatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.stdlib.BoundLogger,
    )
    renderer = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    handler = logging.StreamHandler()
    handler.setFormatter(formatter(renderer, foreign_pre_chain=stamps))
    logging.basicConfig(handlers=[handler], level=max(logging.WARNING, logging.getLevelName(level.upper())))
    logging.getLogger("nearkit").setLevel(level.upper())
