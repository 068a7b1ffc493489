"""What the API server does with a new pod: defaults, admission plugins and refusals.

Quotas apart, the outcome depends only on the pod and the policies, so replicas share one.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from bayplan._manifests.catalog import LIMIT_RANGE, PRIORITY_CLASS, RUNTIME_CLASS
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import Key, Manifest, error_context
from bayplan._manifests.pod_spec import containers, default_requests, selecting_rules
from bayplan._manifests.security_fields import SECURITY_UNKNOWN, SecuredSpec
from bayplan._manifests.workload_index import Workloads
from bayplan._objects import NAMESPACE, POD, Doc, Kind, Pod, as_struct
from bayplan._objects.storage import PersistentVolumeClaim
from bayplan._objects.taints import COMPARISONS
from bayplan._release import Release

from .api import InMemoryApi
from .journal import Objection
from .limit_range import LimitRange, requests_above_limits
from .optional_admission import OptionalPlugins
from .pod_classes import PriorityClass, PriorityClasses, RuntimeClass, RuntimeClasses
from .pod_security import SecurityPolicy

OUTAGE_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_OUTAGE_SECONDS = 300
_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"  # as in the API server's names: it spells no words
_MOST_OUTCOMES_KEPT = 10_000
# The refusals that are worked out here, from policies that the input may change.
_MODELLED = re.compile(
    "exceeded quota|failed quota|status unknown for quota|usage per|limit to request ratio"
    "|no PriorityClass|pod rejected: RuntimeClass"
)


_POLICY_READERS: dict[Kind[Any], Callable[[Doc], Any]] = {
    PRIORITY_CLASS: lambda document: as_struct(document, PriorityClass),
    RUNTIME_CLASS: RuntimeClass.of,
    LIMIT_RANGE: LimitRange.of,
}


def policies_in(inventory: Inventory) -> Iterator[tuple[Manifest, Any]]:
    for kind, read in _POLICY_READERS.items():
        for manifest in inventory[kind]:
            with error_context(manifest):
                yield manifest, read(manifest.document())


class Admitted(NamedTuple):
    """A pod that has been through admission, and has no name yet."""

    pod: Pod
    objections: tuple[Objection, ...]
    security: SecuredSpec | None = None
    """What Pod Security has read, if the namespace enforces it. `pod` does not hold that."""

    @property
    def refusal(self) -> Objection | None:
        return next((each for each in self.objections if each.refuses), None)


class _Outcomes(dict[Hashable, Admitted]):
    shared_between_forks = True  # A World whose policies change starts one of its own.


class Admission:
    def __init__(
        self, api: InMemoryApi, inventory: Inventory, optional: OptionalPlugins, release: Release
    ) -> None:
        self._release = release
        self._api, self._inventory, self._optional = api, inventory, optional
        self.priority_classes = PriorityClasses(inventory)
        self._runtime_classes = RuntimeClasses(inventory)
        self._limit_ranges: defaultdict[str, dict[str, LimitRange]] = defaultdict(dict)
        self._outcomes = _Outcomes()
        self._security: dict[str, SecuredSpec] = {}
        """By uid, for the pods that were made here."""
        self._name_uses: dict[Key, int] = {}
        self._names_drawn: Counter[Key] = Counter()
        api.watch([NAMESPACE], self._forget_outcomes)

    def set_policy(self, manifest: Manifest, policy: Any) -> None:
        if manifest.kind is LIMIT_RANGE:
            self._limit_ranges[manifest.namespace][manifest.name] = policy
        elif manifest.kind is PRIORITY_CLASS:
            self.priority_classes.by_name[manifest.name] = policy
        else:
            self._runtime_classes.by_name[manifest.name] = policy
        self._forget_outcomes()

    def admit(self, document: Doc, *, is_copy: bool = False) -> Admitted:
        """`document` is a pod with a namespace and no name. It is left as it is.

        A copy of an earlier pod has fields that only admission may set, and is not refused for it.
        """
        written = msgspec.json.encode(document)
        return self.remembered((written, is_copy), lambda: self._admit(written, is_copy))

    def remembered(self, key: Hashable, admit: Callable[[], Admitted]) -> Admitted:
        """`key` must stand for all that `admit` depends on, besides the policies."""
        if (admitted := self._outcomes.get(key)) is None:
            if len(self._outcomes) >= _MOST_OUTCOMES_KEPT:
                self._outcomes.clear()
            admitted = self._outcomes[key] = admit()
        return admitted

    def claim_refusal(self, claim: PersistentVolumeClaim) -> Objection | None:
        limit_ranges = self._limit_ranges.get(claim.metadata.namespace, {}).values()
        reasons = (why for each in limit_ranges for why in each.claim_violations(claim.size))
        return next((Objection("LimitRange", why) for why in reasons), None)

    def security_of(self, pod: Pod) -> SecuredSpec | None:
        """The security fields that a pod was created with. None if they are not known."""
        return self._security.get(pod.uid) or self._inventory.security_of(pod)

    def unused_name(self, namespace: str, prefix: str) -> str:
        """`prefix` and five characters that look random but are the same on every run."""
        given = self._inventory
        while True:
            drawn = self._names_drawn[namespace, prefix] = self._names_drawn[namespace, prefix] + 1
            key = namespace, prefix + digest(f"{prefix}{drawn}".encode(), 5)
            if not (key in self._name_uses or key in given.pods or key in given.manifests[POD]):
                return key[1]

    def named(self, admitted: Admitted, name: str, node_name: str = "") -> Pod:
        """An admitted pod with a name and a new uid. It shares all else with its replicas."""
        # A StatefulSet's pod comes back under the same name, so the uid counts the name's uses.
        pod = admitted.pod
        key = pod.namespace, name
        uses = self._name_uses[key] = self._name_uses.get(key, 0) + 1
        uid = f"{pod.namespace}/{name}" if uses == 1 else f"{pod.namespace}/{name}#{uses}"
        if admitted.security:
            self._security[uid] = admitted.security
        spec, raw = replace(pod.spec, node_name=node_name) if node_name else pod.spec, None
        if pod.raw is not None:
            whole = pod.whole()
            whole["metadata"] |= {"name": name, "uid": uid}
            whole["spec"] |= {"nodeName": node_name} if node_name else {}
            raw = msgspec.json.encode(whole)
        metadata = replace(pod.metadata, name=name, uid=uid)
        return replace(
            pod, name=name, uid=uid, metadata=metadata, spec=spec, node_name=spec.node_name, raw=raw
        )

    def _forget_outcomes(self, *_: object) -> None:
        self._outcomes = _Outcomes()

    def _admit(self, written: bytes, is_copy: bool) -> Admitted:
        document = {"apiVersion": "v1", "kind": "Pod"} | msgspec.json.decode(written)
        metadata, spec = document["metadata"], document["spec"]
        objections = tuple(self._run_plugins(metadata, spec, is_copy))
        security, more = self._review_security(metadata, spec)
        pod = self._api.scheduler.adapt(POD.convert(document, POD in self._inventory.whole))
        return Admitted(pod, objections + more, security)

    def _run_plugins(self, metadata: Doc, spec: Doc, is_copy: bool) -> Iterator[Objection]:
        """Changes `spec` in place, in the API server's order."""
        namespace = self._api.find(NAMESPACE, metadata["namespace"])
        if namespace and namespace.metadata.deletion_timestamp:
            yield Objection("Admission", f"the namespace {metadata['namespace']} is being deleted")
        yield from self._gated_fields(spec)
        default_requests(spec)
        if spec.get("hostNetwork"):
            for port in (p for container in containers(spec) for p in container.get("ports", ())):
                port["hostPort"] = port.get("hostPort") or port.get("containerPort", 0)
        if not spec.get("schedulerName"):
            spec["schedulerName"] = "default-scheduler"
        limit_ranges = self._limit_ranges.get(metadata["namespace"], {}).values()
        for limit_range in limit_ranges:
            limit_range.set_defaults(spec)
        yield from self.priority_classes.admit(spec, is_copy)
        _tolerate_outages(spec)
        yield from self._optional.mutate(metadata["namespace"], spec)
        yield from self._runtime_classes.admit(spec, is_copy)
        yield from self._optional.validate(metadata["namespace"], spec)
        _merge_label_keys(spec, metadata.get("labels", {}))
        for why in requests_above_limits(spec) if limit_ranges else ():
            yield Objection("LimitRange", why)
        for limit_range in limit_ranges:
            yield from (Objection("LimitRange", why) for why in limit_range.violations(spec))

    def _gated_fields(self, spec: Doc) -> Iterator[Objection]:
        release, name = self._release, f"Kubernetes {self._release.version}"
        if not release.has("PodLevelResources") and spec.pop("resources", None):
            message = f"{name} has PodLevelResources off, so it drops spec.resources"
            yield Objection("Invalid", message, refuses=False)
        if not release.has(gate := "TaintTolerationComparisonOperators"):
            for index, toleration in enumerate(spec.get("tolerations", ())):
                if toleration.get("operator") in COMPARISONS:
                    path = f"spec.tolerations[{index}].operator"
                    yield Objection(
                        "Invalid", f"{path}: must be Equal or Exists, as {name} has {gate} off"
                    )

    def _review_security(
        self, metadata: Doc, spec: Doc
    ) -> tuple[SecuredSpec | None, tuple[Objection, ...]]:
        is_whole = not SECURITY_UNKNOWN.items() <= spec.items()
        if not is_whole:
            del spec["securityContext"]
        namespace = self._api.find(NAMESPACE, metadata["namespace"])
        if not (
            policy := namespace and SecurityPolicy.of(namespace.metadata.labels, self._release)
        ):
            return None, ()
        try:
            security = as_struct(spec, SecuredSpec)
        except ValueError as error:
            return None, (Objection("PodSecurity", f"spec.{error}"),)
        if why := policy.refusal(security, metadata.get("annotations", {}), is_whole=is_whole):
            return None, (Objection("PodSecurity", why),)
        if is_whole:
            return security, ()
        doubt = (
            f'its namespace enforces PodSecurity "{policy}", but the input lacks its '
            "securityContext, as older snapshots do, so new pods are taken to pass"
        )
        return None, (Objection("PartialInput", doubt, refuses=False),)


def reported_refusal(pod: Pod, workloads: Workloads, inventory: Inventory) -> Objection | None:
    """Webhooks and missing ServiceAccounts are not known here, but a ReplicaSet that has run into
    one says so in its status, and would fare no better with the next pod."""
    owner = workloads.direct_owner(pod.namespace, pod.metadata.controller)
    if not (owner and (why := owner.replica_failure)) or _MODELLED.search(why):
        return None
    namespace = inventory.manifests[NAMESPACE].get(("", pod.namespace))
    is_relabelled = "violates PodSecurity" in why and namespace and not namespace.dumped
    return None if is_relabelled else Objection("Admission", why)


def digest(data: bytes, length: int) -> str:
    """Letters such as those of a generated name or a template's hash."""
    hashed = hashlib.blake2b(data, digest_size=length).digest()
    return "".join([_ALPHABET[byte % len(_ALPHABET)] for byte in hashed])


def _tolerate_outages(spec: Doc) -> None:
    given = spec.get("tolerations", [])
    tolerated = {t.get("key", "") for t in given if t.get("effect", "") in ("", "NoExecute")}
    spec["tolerations"] = given + [
        {
            "key": key,
            "operator": "Exists",
            "effect": "NoExecute",
            "tolerationSeconds": _OUTAGE_SECONDS,
        }
        for key in OUTAGE_TAINTS
        if key not in tolerated and "" not in tolerated
    ]


def _merge_label_keys(spec: Doc, labels: dict[str, str]) -> None:
    """Narrow selectors by the pod's own values for `matchLabelKeys` and `mismatchLabelKeys`."""
    for rule in selecting_rules(spec):
        if "labelSelector" not in rule:
            continue
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")):
            for key in rule.get(field, ()):
                if key in labels:
                    expression = {"key": key, "operator": operator, "values": [labels[key]]}
                    expressions = rule["labelSelector"].setdefault("matchExpressions", [])
                    if expression not in expressions:  # A replacement has it already.
                        expressions.append(expression)
