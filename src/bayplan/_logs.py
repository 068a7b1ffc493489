"""Log lines in the two formats that collectors already parse for Kubernetes components.

Verbosity N is the `logging` level INFO - N, so `-v=10` reaches DEBUG.
"""

import json
import logging
import sys
import time

from bayplan._wording import printable

REPEAT_SECONDS = 30


def level(verbosity: int) -> int:
    return max(logging.INFO - verbosity, 1)


def configure(verbosity: int, as_json: bool, split_streams: bool = False) -> None:
    """`split_streams` sends all but errors to standard output."""
    errors, others = logging.StreamHandler(), logging.StreamHandler()
    errors.setLevel(logging.ERROR)
    others.addFilter(lambda record: record.levelno < logging.ERROR)
    if split_streams:
        others.setStream(sys.stdout)
    for handler in (errors, others):
        handler.setFormatter(_Json() if as_json else _Text())
    # Libraries stay at INFO: their debug lines may hold request headers.
    logging.basicConfig(level=logging.INFO, handlers=[errors, others], force=True)
    logging.getLogger("bayplan").setLevel(level(verbosity))
    logging.captureWarnings(True)


class ThrottledLog:
    """For a fault that repeats on every retry: logs it at once, then twice a minute."""

    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger
        self._logged: dict[object, float] = {}

    def error(self, message: str, about: object = None) -> None:
        """Messages `about` the same thing count as repeats."""
        now, key = time.monotonic(), message if about is None else about
        self._logged = {k: when for k, when in self._logged.items() if now - when < REPEAT_SECONDS}
        if key not in self._logged:
            self._logged[key] = now
            self._logger.error("%s", message, stacklevel=2)


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        severity = record.levelname[0] if record.levelno >= logging.WARNING else "I"
        when = time.strftime("%m%d %H:%M:%S", time.localtime(record.created))
        micros = int(record.created % 1 * 1e6)
        # Indented, so that no text from the cluster can pass for a line of ours.
        lines = map(printable, super().format(record).split("\n"))
        place = f"{record.process:7} {record.filename}:{record.lineno}"
        return f"{severity}{when}.{micros:06} {place}] " + "\n\t".join(lines)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "ts": record.created * 1000,
            "caller": f"{record.filename}:{record.lineno}",
            "msg": record.getMessage(),
        }
        if record.levelno < logging.ERROR:  # errors are the entries without a verbosity
            entry["v"] = max(logging.INFO - record.levelno, 0)
        if record.exc_info:
            entry["err"] = self.formatException(record.exc_info)
        return json.dumps(entry)
