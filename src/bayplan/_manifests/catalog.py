"""Moved: import from `bayplan._manifests`."""

from bayplan._manifests import CRON_JOB, DAEMON_SET, JOB, NODE_POOL, WORKLOADS, Catalog

__all__ = ["CRON_JOB", "DAEMON_SET", "JOB", "NODE_POOL", "WORKLOADS", "Catalog"]
