"""LimitRange: default sizes for containers, and bounds beyond which a pod or claim is refused."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from bayplan._manifests.pod_spec import containers, pod_total, sizes
from bayplan._objects import Doc, Fields, ObjectMeta, as_struct, nanos
from bayplan._objects.quantity import NANO, ResourceList, in_nanos


class _Item(Fields, frozen=True):
    type: str
    min: ResourceList = {}
    max: ResourceList = {}
    default: ResourceList = {}
    default_request: ResourceList = {}
    max_limit_request_ratio: ResourceList = {}

    def violations(self, requests: Mapping[str, int], limits: Mapping[str, int]) -> Iterator[str]:
        for name, least in self.min.items():
            if requests.get(name, -1) < nanos(least):
                yield f"a request of at least {least} {name}"
        for name, most in self.max.items():
            if name not in limits or max(limits[name], requests.get(name, 0)) > nanos(most):
                yield f"a limit of at most {most} {name}"
        for name, ratio in self.max_limit_request_ratio.items():
            if not 0 < limits.get(name, 0) * NANO <= requests.get(name, 0) * nanos(ratio):
                yield f"a {name} limit of at most {ratio} times the request"


class _Spec(Fields, frozen=True):
    limits: tuple[_Item, ...] = ()


class LimitRange(Fields, frozen=True):
    metadata: ObjectMeta
    spec: _Spec = _Spec()

    @staticmethod
    def of(document: Doc) -> LimitRange:
        limit_range = as_struct(document, LimitRange)
        for index, item in enumerate(document.get("spec", {}).get("limits", ())):
            for field in ("min", "max", "default", "defaultRequest", "maxLimitRequestRatio"):
                in_nanos(item.get(field, {}), f"spec.limits[{index}].{field}")
        return limit_range

    def set_defaults(self, spec: Doc) -> None:
        defaults: dict[str, Doc] = {"limits": {}, "requests": {}}
        for item in self.spec.limits:
            if item.type == "Container":
                defaults["limits"] |= {**item.max, **item.default}
                defaults["requests"] |= {
                    **item.min,
                    **item.max,
                    **item.default,
                    **item.default_request,
                }
        for container in containers(spec):
            resources = container.setdefault("resources", {})
            for field, values in defaults.items():
                resources[field] = values | resources.get(field, {})

    def violations(self, spec: Doc) -> Iterator[str]:
        for item in self.spec.limits:
            if item.type == "Container":
                for each in containers(spec):
                    for need in item.violations(sizes(each, "requests"), sizes(each, "limits")):
                        yield f"{self} wants {need} for container {each.get('name')!r}"
            elif item.type == "Pod":
                for need in item.violations(pod_total(spec, "requests"), pod_total(spec, "limits")):
                    yield f"{self} wants {need} for a pod"

    def claim_violations(self, size: int) -> Iterator[str]:
        for item in (each for each in self.spec.limits if each.type == "PersistentVolumeClaim"):
            if size * NANO < nanos(least := item.min.get("storage", 0)):
                yield f"{self} wants a request of at least {least} storage for a claim"
            if "storage" in item.max and size * NANO > nanos(most := item.max["storage"]):
                yield f"{self} wants a request of at most {most} storage for a claim"

    def __str__(self) -> str:
        return f"LimitRange {self.metadata.namespace}/{self.metadata.name}"


def requests_above_limits(spec: Doc) -> Iterator[str]:
    """A default limit is set whatever the request is, and validation then refuses the pod."""
    for container in containers(spec):
        limits = sizes(container, "limits")
        for name, size in sizes(container, "requests").items():
            if size > limits.get(name, size):
                yield (
                    f"container {container.get('name')!r} requests more {name} than the default "
                    f"limit of {container['resources']['limits'][name]} from a LimitRange"
                )
