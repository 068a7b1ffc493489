"""Devices that their driver must prepare, once they are allocated, before a pod is bound."""

from collections.abc import Iterable

import bayplan.objects as k8s
from bayplan import Pod, SchedulingError

from .reservation import ClaimTracker


def binding_failure(claim: k8s.ResourceClaim) -> str:
    """The failure that a driver reports of one of the claim's devices, or ""."""
    for result in _awaited(claim):
        reported = _true_conditions(claim, result)
        for name in result.binding_failure_conditions:
            if name in reported:
                because = f" ({reported[name]})" if reported[name] else ""
                return f"device {result.device} reports {name}{because}"
    return ""


def has_timed_out(claim: k8s.ResourceClaim, now: float, timeout: float) -> bool:
    return not _is_ready(claim) and _age(claim, now) >= timeout


async def wait_for_devices(
    tracker: ClaimTracker,
    pod: Pod,
    node_name: str,
    written: Iterable[k8s.ResourceClaim],
    timeout: float,
) -> None:
    """Raises `SchedulingError` if a device fails, or is not ready `timeout` after allocation."""
    if not (waiting := [claim for claim in written if _awaited(claim)]):
        return
    handle, note = tracker.handle, f"waiting for binding conditions for device on node {node_name}"
    handle.api.record(pod, "BindingConditionsPending", note, action="Scheduling")

    def unready() -> list[k8s.ResourceClaim]:
        claims = []
        for known in waiting:
            if (claim := tracker.watched(known)) is None:
                raise SchedulingError(f"claim {known.key} got deleted in the meantime")
            if failure := binding_failure(claim):
                name = known.metadata.name
                raise SchedulingError(f"device binding failed: claim={name}, {failure}")
            # The watch may not show the allocation yet.
            if not (claim.status.allocation and _is_ready(claim)):
                claims.append(known)
        return claims

    while claims := unready():
        oldest = max(claims, key=lambda claim: _age(claim, handle.now()))
        left = max(timeout - _age(oldest, handle.now()), 0)
        if not await handle.until(lambda: oldest not in unready(), left):  # noqa: B023
            raise SchedulingError(f"device binding timeout: claim={oldest.metadata.name}")


def _awaited(claim: k8s.ResourceClaim) -> list[k8s.AllocatedDevice]:
    allocation = claim.status.allocation
    return [r for r in allocation.devices.results if r.binding_conditions] if allocation else []


def _is_ready(claim: k8s.ResourceClaim) -> bool:
    return all(
        _true_conditions(claim, result).keys() >= set(result.binding_conditions)
        for result in _awaited(claim)
    )


def _true_conditions(claim: k8s.ResourceClaim, result: k8s.AllocatedDevice) -> dict[str, str]:
    """With their reasons."""
    return {
        condition.type: condition.reason
        for status in claim.status.devices
        if (status.driver, status.pool, status.device)
        == (result.driver, result.pool, result.device)
        and status.share_id in ("", result.share_id)
        for condition in status.conditions
        if condition.status == "True"
    }


def _age(claim: k8s.ResourceClaim, now: float) -> float:
    since = claim.status.allocation and claim.status.allocation.allocation_timestamp
    return now - since.timestamp() if since else 0.0
