"""What differs between releases: one row for each behaviour and each feature gate.

Code asks `release.has(name)`, and never compares version numbers.
"""

from typing import NamedTuple

VERSIONS = ("1.31", "1.32", "1.33", "1.34", "1.35", "1.36", "1.37")
DEFAULT_VERSION = "1.34"


class Feature(NamedTuple):
    versions: tuple[str, ...]
    """The releases that have it by default."""
    effect: str
    switchable: tuple[str, ...] = ()
    """The releases in which `--feature-gates` may turn it on or off."""


def _span(text: str) -> tuple[str, ...]:
    """`1.33-` is 1.33 and later, `-1.33` is up to 1.33, and the empty text is no release."""
    first, _, last = text.partition("-")
    start, end = VERSIONS.index(first or VERSIONS[0]), VERSIONS.index(last or VERSIONS[-1])
    return VERSIONS[start : end + 1] if text else ()


def _row(versions: str, effect: str, switchable: str = "") -> Feature:
    return Feature(_span(versions), effect, _span(switchable))


# Changes that upstream made without a gate. The names are bayplan's.
BEHAVIOURS = {
    "InTreeVolumeLimitPlugins": _row("-1.31", "A profile may name EBSLimits and its like"),
    "AttachLimitsInAllocatable": _row("-1.31", "A node's allocatable can set an attach limit"),
    "AttachmentsCountToLimits": _row("1.32-", "Unused VolumeAttachments count to attach limits"),
    "SidecarsAddUpInScores": _row("1.32-", "Scores add a running pod's sidecars to its containers"),
    "PreFilteredNodesInMessage": _row("1.32-", "Messages count nodes that a PreFilter ruled out"),
    "BalanceSkipsBestEffort": _row("1.33-", "A pod that requests nothing gets no balance score"),
    "VolumeAffinityMessage": _row("1.33-", "New words for a volume's node affinity conflict"),
    "TooSmallIsUnresolvable": _row("1.34-", "Preemption skips a node that is too small when empty"),
    "SidecarHostPorts": _row("1.34-", "Sidecars hold their host ports"),
    "UnnamedTaintMessage": _row("1.34-", "Messages do not name the taint"),
    "ReadWriteOncePodMessage": _row("1.34-", "New words for a ReadWriteOncePod claim in use"),
    "NamespaceSelectorTriesNoLabels": _row(
        "1.34-1.36", "A namespaceSelector of only NotIn or DoesNotExist picks all"
    ),
    "DeallocationInMessage": _row("-1.36", "Messages say that no claim could be deallocated"),
    "FirstAvailableScores": _row("1.35-", "Nodes score by the firstAvailable choice they meet"),
    "IncompletePoolsGiveNothing": _row("1.35-", "An incomplete or invalid pool gives no devices"),
    "TiesGoToFirstNode": _row("1.35-", "Without extenders, a tie is not drawn at random"),
    "DeclaredFeaturesPlugin": _row("1.35-", "A profile may name NodeDeclaredFeatures"),
    "BalanceScoresTheChange": _row("1.36-", "The balance score is the change that the pod makes"),
    "ImageVolumesScore": _row("1.36-", "ImageLocality counts the images of image volumes"),
    "PoolsInNameOrder": _row("1.36-", "Device pools and slices are tried in the order of names"),
    "AllocationTimeoutIsError": _row("1.36-", "A device search that times out is an error"),
    "ImageVolumesInScoreBound": _row("1.37-", "Image volumes raise ImageLocality's upper bound"),
    "PreemptionInMessage": _row("1.37-", "Messages name the node that preemption found"),
    "ResizeByPodTotals": _row("1.37-", "A resizing pod counts the largest of its three totals"),
    "SelectorErrorsNameDevice": _row("1.37-", "A selector's error names the device it failed on"),
    "NodeNameFiltersFirst": _row("1.37-", "NodeName filters before NodeUnschedulable"),
    "EvictionKeepsShorterGrace": _row("1.32-", "Soft eviction heeds a pod's shorter grace period"),
    "SidecarStorageLimits": _row("1.37-", "A kubelet enforces a sidecar's own storage limit"),
}

# Under upstream's names.
GATES = {
    "InPlacePodVerticalScaling": _row(
        "1.33-", "A resizing container counts what it still holds", "1.33-1.34"
    ),
    "PodLevelResources": _row("1.34-", "A pod's own spec.resources counts", "1.34-"),
    "InPlacePodLevelResourcesVerticalScaling": _row(
        "1.36-", "A pod that resizes its spec.resources counts what it still holds", "1.35-"
    ),
    "NodeDeclaredFeatures": _row("1.36-", "A node must declare the features a pod uses", "1.35-"),
    "StorageCapacityScoring": _row("1.37-", "Nodes score by the room left in storage", "1.33-"),
    "VolumeLimitScaling": _row("1.37-", "A CSIDriver can keep pods off nodes without it", "1.35-"),
    "TaintTolerationComparisonOperators": _row("", "Tolerations take Gt and Lt", "1.35-"),
    "NominatedNodeNameForExpectation": _row(
        "1.35-", "A pod that waits at Permit or PreBind is nominated for its node", "1.34-"
    ),
    "HugepageAwareEviction": _row("1.37-", "Huge pages do not count as available memory", "1.37-"),
    "DynamicResourceAllocation": _row("1.34-", "Pods get devices through ResourceClaims"),
    "DRAResourceClaimDeviceStatus": _row("1.33-", "Drivers report on a claim's devices"),
    "DRAAdminAccess": _row("1.34-", "A claim may ask for devices that are in use"),
    "DRAPrioritizedList": _row("1.34-", "A request may list choices under firstAvailable"),
    "DRASchedulerFilterTimeout": _row("1.34-", "The search for devices has a time limit"),
    "DRAExtendedResource": _row("1.36-", "A DeviceClass can meet an extended resource", "1.35-"),
    "DRAPartitionableDevices": _row("1.36-", "Devices draw on shared counters", "1.35-"),
    "DRAConsumableCapacity": _row("1.36-", "Claims can share a device's capacity", "1.35-"),
    "DRADeviceTaints": _row("1.36-", "Devices have taints", "1.35-"),
    "DRADeviceBindingConditions": _row("1.36-", "Binding waits for a device's conditions", "1.35-"),
    "DRAResourceClaimGranularStatusAuthorization": _row(
        "1.36-", "Allocating a claim needs the right to resourceclaims/binding"
    ),
    "DRADeviceTaintRules": _row("1.37-", "DeviceTaintRules taint devices", "1.37-"),
    "DRAFractionalCapacityRange": _row(
        "1.37-", "A capacity's valid range may be fractional", "1.37-"
    ),
    "GenericWorkload": _row("", "A pod's schedulingGroup names its PodGroup", "1.37-"),
    "TopologyAwareWorkloadScheduling": _row("", "A PodGroup keeps to one domain", "1.37-"),
    "DRAWorkloadResourceClaims": _row("", "A PodGroup has claims"),
    "DRANodeAllocatableResources": _row("", "Devices take from a node's allocatable"),
    "DRAListTypeAttributes": _row("", "A device's attribute may be a list"),
    "DRADerivedAttributes": _row("", "A request derives attributes"),
    "DRADeviceCompatibilityGroups": _row("", "Devices are used together only within a group"),
}

FEATURES = BEHAVIOURS | GATES
