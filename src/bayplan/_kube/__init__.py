"""A client of the Kubernetes API: credentials, requests, lists, watches and events."""

from .client import CONNECTIONS, MERGE_PATCH, Client, Deadlines, RateLimiter, in_doubt
from .credentials import Credentials
from .events import ApiEvent, EventRecorder, Reference
from .informer import Informer, Sink
from .kubeconfig import find_target
from .listing import LEASE, UNFINISHED_PODS, git_version, is_served, list_all, patch_status, path_of
