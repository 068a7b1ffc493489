"""A pod template in a normal form, and hashes of that form which a snapshot can keep.

Two templates have the same normal form if the API server would store them alike. A default that is
missing here makes equal templates differ, and so errs towards a rollout. Stored snapshots hold
these hashes, so the form of a template that is normal today must never change.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

import msgspec

from bayplan._manifests.catalog import CRON_JOB, DEPLOYMENT, JOB
from bayplan._objects import Doc, Kind, dig, merge_patch, nanos, without_nulls

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
# Tools write these to a running workload to restart its pods, and no apply removes them.
_RESTART_MARKS = ("kubectl.kubernetes.io/restartedAt", "reloader.stakater.com/last-reloaded-from")
_JOB_LABELS = ("controller-uid", "job-name")

_CONTAINER = {
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
    "resources": {},
    "stdin": False,
    "stdinOnce": False,
    "tty": False,
}
_PROBE = {
    "initialDelaySeconds": 0,
    "timeoutSeconds": 1,
    "periodSeconds": 10,
    "successThreshold": 1,
    "failureThreshold": 3,
}
_FILES = {"defaultMode": 0o644}
# By the field that holds them, the values that mean the same as leaving a field out.
_DEFAULTS: dict[str, Doc] = {
    "template": {"metadata": {}},
    "metadata": {"generation": 0},
    "spec": {
        "dnsPolicy": "ClusterFirst",
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "terminationGracePeriodSeconds": 30,
        "securityContext": {},
        "hostNetwork": False,
        "hostPID": False,
        "hostIPC": False,
        "volumeMode": "Filesystem",  # of an ephemeral volume's claim
    },
    **dict.fromkeys(("containers", "initContainers"), _CONTAINER),
    **dict.fromkeys(("livenessProbe", "readinessProbe", "startupProbe"), _PROBE),
    **dict.fromkeys(("configMap", "secret", "downwardAPI", "projected"), _FILES),
    "ports": {"protocol": "TCP", "hostPort": 0},
    "httpGet": {"path": "/", "scheme": "HTTP"},
    "sleep": {"seconds": 0},
    "fieldRef": {"apiVersion": "v1"},
    "resourceFieldRef": {"divisor": "0"},
    "volumes": {"emptyDir": {}},
    "volumeClaimTemplate": {"metadata": {}},
    "serviceAccountToken": {"expirationSeconds": 3600},
    "awsElasticBlockStore": {"partition": 0},
    "gcePersistentDisk": {"partition": 0},
    "azureDisk": {"cachingMode": "ReadWrite", "fsType": "ext4", "kind": "Shared"},
    "iscsi": {"iscsiInterface": "default", "chapAuthDiscovery": False, "chapAuthSession": False},
    "rbd": {"pool": "rbd", "user": "admin", "keyring": "/etc/ceph/keyring"},
}
# Their keys are the user's, and an empty value counts.
_TEXT_MAPS = frozenset(
    ("labels", "annotations", "nodeSelector", "matchLabels", "volumeAttributes", "options")
)
_QUANTITY_MAPS = frozenset(("requests", "limits", "overhead"))
# The API server tells an empty text in these fields from none.
_EMPTY_TEXT_COUNTS = {
    ("spec", "storageClassName"),
    ("spec", "volumeAttributesClassName"),
    ("dnsOptions", "value"),
    ("csi", "fsType"),
    ("azureDisk", "fsType"),
    ("dataSource", "apiGroup"),
    ("dataSourceRef", "apiGroup"),
}
# The lists that `kubectl apply` merges item by item, with the field that names an item.
_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes", "imagePullSecrets"), "name"),
    "ports": "containerPort",
    "volumeMounts": "mountPath",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
}


def template_of(kind: Kind[Any], workload: object) -> Doc:
    path = ("spec", "jobTemplate") if kind is CRON_JOB else ()
    template = dig(workload, *path, "spec", "template")
    return template if isinstance(template, dict) else {}


def normal_form(kind: Kind[Any], template: Doc) -> Doc:
    """The template without defaults and empty fields, and with one spelling for a quantity."""
    if kind is JOB:
        prefixed = (f"batch.kubernetes.io/{label}" for label in _JOB_LABELS)
        template = _without(template, "labels", (*_JOB_LABELS, *prefixed))
    # Other controllers compare templates as text, in which 1Ki is not 1024.
    form: Doc = _normal(template, "template", units_count=kind not in (DEPLOYMENT, JOB))
    return form


def accepted_hashes(kind: Kind[Any], stored: Doc) -> list[str]:
    """The hash of a workload's template, then those of others whose apply would leave it as it is.

    An apply removes only what an earlier apply has set. Where kubectl has not recorded that, any
    field but a restart mark is taken to be the manifest's.
    """
    template = template_of(kind, stored)
    forms = [template, _without(template, "annotations", _RESTART_MARKS)]
    if applied := template_of(kind, last_applied(stored)):
        forms.append(_within(template, applied))
    uid = str(dig(stored, "metadata", "uid"))
    return list(dict.fromkeys(_hash(kind, form, uid) for form in forms))


def last_applied(stored: Doc) -> Any:
    """The manifest that `kubectl apply` has recorded in an object, if it has."""
    try:
        text = dig(stored, "metadata", "annotations", _LAST_APPLIED) or "{}"
        return without_nulls(msgspec.json.decode(text))
    except (ValueError, TypeError):
        return {}


def is_accepted(kind: Kind[Any], template: Doc, uid: str, hashes: Sequence[str]) -> bool:
    """Whether applying the template changes nothing in the workload that has these hashes."""
    # A null removes a field whoever set it. `kubectl create --dry-run` prints a harmless one.
    written = merge_patch(template, {"metadata": {"creationTimestamp": None}})
    has_nulls = written != without_nulls(written)
    return _hash(kind, template, uid) in (hashes[:1] if has_nulls else hashes)


def _hash(kind: Kind[Any], template: Doc, uid: str) -> str:
    """The workload's uid is the salt, so that no table made in advance gives env values away."""
    form = msgspec.json.encode([uid, normal_form(kind, template)], order="sorted")
    return hashlib.sha256(form).hexdigest()[:16]


def _without(template: Doc, field: str, keys: tuple[str, ...]) -> Doc:
    given = dig(template, "metadata", field)
    if not isinstance(given, dict):
        return template
    kept = {key: value for key, value in given.items() if key not in keys}
    return template | {"metadata": template["metadata"] | {field: kept}}


def _within(stored: Any, applied: Any, field: str = "") -> Any:
    """Those parts of `stored` that `applied` sets, with the values that they have now."""
    if isinstance(stored, dict) and isinstance(applied, dict):
        return {key: _within(stored[key], applied[key], key) for key in applied if key in stored}
    if isinstance(stored, list) and isinstance(applied, list) and (key := _MERGE_KEYS.get(field)):
        named = {str(dig(item, key)): item for item in applied}
        if len(named) == len(applied):
            names = (str(dig(item, key)) for item in stored)
            pairs = zip(stored, names, strict=True)
            return [_within(item, named[name]) for item, name in pairs if name in named]
    return stored


def _normal(value: Any, field: str, *, units_count: bool) -> Any:
    if isinstance(value, list):
        # The options of dnsConfig are a list of objects, where a flexVolume's are a map of texts.
        holder = "dnsOptions" if field == "options" else field
        return [_normal(item, holder, units_count=units_count) for item in value]
    if field in ("sizeLimit", "divisor"):
        return _quantity(value, 1, units_count)
    if not isinstance(value, dict):
        return value
    if field in _TEXT_MAPS:
        return {key: text for key, text in value.items() if text is not None}
    if field in _QUANTITY_MAPS:  # These are rounded up to thousandths.
        return {key: _quantity(size, 10**6, units_count) for key, size in value.items()}
    defaults, form = _DEFAULTS.get(field, {}), {}
    if "image" in value and field in ("containers", "initContainers"):
        defaults = defaults | {"imagePullPolicy": _pull_policy(str(value["image"]))}
    for key, given in value.items():
        item = _normal(given, key, units_count=units_count)
        is_default = key in defaults and item == defaults[key]
        if not (is_default or _is_unset(field, key, item)):
            form[key] = item
    if field == "spec" and (alias := form.pop("serviceAccount", None)):
        form.setdefault("serviceAccountName", alias)
    return form


def _is_unset(holder: str, field: str, value: object) -> bool:
    if value == "":
        return (holder, field) not in _EMPTY_TEXT_COUNTS
    if value == {}:  # Elsewhere an empty object counts: an empty selector selects every pod.
        return field in _TEXT_MAPS or field in _QUANTITY_MAPS
    if value is False:
        return field == "readOnly" and holder != "csi"
    return value is None or value == [] or (value == 0 and field in _PROBE)


def _quantity(given: Any, step: int, units_count: bool) -> Any:
    try:
        size = -(-nanos(given) // step)
    except (ValueError, TypeError):
        return given
    is_binary = str(given).endswith("i") and size and size * step % (1024 * 10**9) == 0
    return f"{size}i" if is_binary and units_count else str(size)


def _pull_policy(image: str) -> str:
    name, pinned, _ = image.partition("@")
    tag = name.rpartition("/")[2].partition(":")[2]
    return "Always" if tag == "latest" or not (tag or pinned) else "IfNotPresent"
