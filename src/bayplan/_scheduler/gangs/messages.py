"""Why a gang waits, in a sentence."""

from bayplan._framework import unavailable
from bayplan._wording import counted

from .placement import GangPlacement, GangPlacer
from .preemption import PreemptionPlan
from .request import GangRequest


def why_unschedulable(placer: GangPlacer, found: GangPlacement) -> str:
    request, at_best = placer.request, placer.room_at_best
    name, domain = request.gang.name, found.domain
    if found.lack:
        return f"{name} {found.lack}."
    needs = f"{name} needs room for {request.needed:,} more pod(s)"
    if found.refusal:
        return f"{needs}, and after {found.room:,}: {found.refusal.reason.rstrip('.')}."
    room = min(found.room, request.needed - 1)
    if domain is None and (keys := request.pod_sets[0].required):
        return f"{needs} in one {' and '.join(keys)}, and no node has such a label."
    closest, even = domain.name if domain else "", ""
    if at_best and room < at_best[1] < request.needed:
        (closest, room), even = at_best, " even with preemption"
    if domain is None or not domain.keys:
        said = f"{needs}, and there is room for {room:,}{even}"
    else:
        level = " and ".join(domain.keys)
        said = f"{needs} in one {level}, and the closest, {closest}, has room for {room:,}{even}"
    if found.miss and not even and (reasons := found.miss.diagnosis.reasons()):
        return f"{said}. For the next: {unavailable(0, reasons).partition(': ')[2]}"
    return f"{said}."


def why_preempting(request: GangRequest, plan: PreemptionPlan) -> str:
    domain, victims = plan.placement.domain, len(plan.pods)
    where = f" in {' and '.join(domain.keys)} {domain.name}" if domain and domain.keys else ""
    return f"{request.gang.name} fits{where} after the preemption of {counted(victims, 'pod')}."
