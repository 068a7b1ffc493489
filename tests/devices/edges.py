"""Requests that the generated parity cases never make, each pinned to a node that shows it."""

from tests.devices.builders import (
    DRIVER,
    allocated,
    ask,
    claim,
    device,
    device_class,
    gpus,
    user,
)
from tests.live.builders import node

A = f'device.attributes["{DRIVER}"]'
FAILS_ON_LAST = f"10 / (3 - {A}.index) > 0"
FITS, SHORT = "", "cannot allocate all claims"

CLUSTER = [
    {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": "ops", "labels": {"resource.kubernetes.io/admin-access": "true"}},
    },
    device_class(),
    *map(node, ["numa", "partial", "doubled", "large", "busy", "old", "new"]),
    gpus("numa", [device(f"gpu-{i}", numa=i // 2, index=i) for i in range(4)]),
    gpus("partial", 2, slices=2),
    gpus("doubled", 2, slices=2),
    gpus("doubled", 2, name="doubled-again", slices=2),
    gpus("large", 40),
    gpus("busy", 2),
    allocated("holder", "busy", users=["somebody"]),
    allocated("monitor", "busy", "gpu-1", admin=True),
    gpus("old", 1, pool="moved", generation=1),
    gpus("new", 1, pool="moved", generation=2),
]


def admin(count):
    return ask(count, adminAccess=True)


# A node, the requests of each claim, and part of the message. A fault is no FailedScheduling.
DECIDED = {
    "incomplete-pool": ("partial", [[ask()]], FITS),
    "generation-seen-from-the-node": ("old", [[ask()]], FITS),
    "most-that-a-claim-holds": ("large", [[ask(32)]], FITS),
    "two-claims-hold-more": ("large", [[ask(20)], [ask(20)]], FITS),
    "option-leaves-room-in-the-claim": ("large", [[[ask(30), ask(2)], ask(10)]], FITS),
    "all-is-too-many-so-next-option": ("large", [[[ask("all"), ask(2)]]], FITS),
    "all-of-none": ("numa", [[ask("all", "false")]], SHORT),
    "all-with-one-taken": ("busy", [[ask("all")]], SHORT),
    "all-then-one": ("numa", [[ask("all"), ask()]], SHORT),
    "one-then-all": ("numa", [[ask(), ask("all", f"{A}.numa == 0")]], FITS),
    "beside-admin": ("busy", [[ask()]], FITS),
    "two-beside-admin": ("busy", [[ask(2)]], SHORT),
    "admin-all": ("busy", [[admin("all")]], FITS),
    "admin-too-many": ("busy", [[admin(3)]], SHORT),
    "admin-and-plain": ("busy", [[admin(1), ask()]], FITS),
    "admin-all-and-plain": ("busy", [[admin(2), ask()]], SHORT),
    "admin-claim-first": ("busy", [[admin(2)], [ask()]], SHORT),
    "admin-claim-last": ("busy", [[ask()], [admin(2)]], FITS),
    "fault-not-reached": ("numa", [[ask(3, FAILS_ON_LAST)]], FITS),
    "fault-in-request-not-reached": ("numa", [[ask(5), ask(1, f"{A}.absent")]], SHORT),
    "fault-on-other-nodes": ("numa", [[ask(1, f"{A}.numa == 0")]], FITS),
    "class-of-unused-option": ("numa", [[[ask(), ask(of="x")]]], "r0/o1: device class x does not"),
}
FAULTY = {
    "all-of-incomplete": ("partial", [[ask("all")]], f"{DRIVER}/partial is currently being"),
    "all-of-invalid": ("doubled", [[ask("all")]], f"{DRIVER}/doubled is currently invalid"),
    "invalid": ("doubled", [[ask()]], "pool doubled is invalid: duplicate device name gpu-0"),
    "all-too-many": ("large", [[ask("all")]], "devices 40 exceeds the claim limit of 32"),
    "sum-too-many": ("large", [[ask(20), ask(13)]], "devices 33 exceeds the claim limit of 32"),
    "fault-reached": ("numa", [[ask(4, FAILS_ON_LAST)]], "reached-0: selector #0: CEL runtime"),
    "fault-though-short": ("numa", [[ask(5, FAILS_ON_LAST)]], "selector #0: CEL runtime error"),
}


def objects(table):
    """All claims are in the namespace that may ask for admin access."""
    made = list(CLUSTER)
    for name, (where, claims, _) in table.items():
        names = [f"{name}-{index}" for index in range(len(claims))]
        made += [claim(each, *asks) for each, asks in zip(names, claims, strict=True)]
        made.append(user(name, *names, nodeSelector={"kubernetes.io/hostname": where}))
    return [
        each | {"metadata": each["metadata"] | {"namespace": "ops"}}
        if "namespace" in each["metadata"]
        else each
        for each in made
    ]


GATES = "--feature-gates=" + ",".join(
    f"DRA{name}=true"
    for name in (
        "ConsumableCapacity",
        "DeviceBindingConditions",
        "DeviceTaints",
        "ExtendedResource",
        "PartitionableDevices",
    )
)
"""For 1.34's binaries: the features that 1.36 turns on."""
