"""`bayplan run`: schedule a cluster's pods, in kube-scheduler's place or beside it."""

import logging
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from bayplan import _logs as logs
from bayplan._errors import InputError
from bayplan._live.flags import Flags

if TYPE_CHECKING:
    from bayplan._config import Configuration

log = logging.getLogger(__name__)

_DEFAULTS = Flags()


def run(*, flags: Flags = _DEFAULTS) -> int:
    """Schedule a cluster's pods. It takes kube-scheduler's flags and configuration file."""
    # As a container's first process, it would otherwise ignore a SIGTERM that comes this early.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    as_json = flags.logging_format == "json"
    split_streams = flags.log_json_split_stream if as_json else flags.log_text_split_stream
    logs.configure(flags.v, as_json, split_streams)
    flags.check()

    from bayplan._live import daemon, settings, version  # too heavy an import for --help

    configure = settings.read(flags)
    if not flags.write_config_to:
        return daemon.run(flags, configure, settings.credentials_for(flags, configure))
    # This works without a cluster, so the server is not asked for its version.
    configuration = configure(version.announce(flags.emulation().choose()))
    settings.log_notes(flags, configuration)
    _write(configuration, Path(flags.write_config_to))
    return 0


def _write(configuration: "Configuration", path: Path) -> None:
    from bayplan._documents.yaml_format import as_yaml

    try:
        path.write_text(as_yaml(configuration.document()))
    except OSError as error:
        raise InputError(f"--write-config-to {path}: {error.strerror}") from None
    log.info("wrote the configuration to %s", path)
