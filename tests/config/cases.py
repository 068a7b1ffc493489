"""v1 files that kube-scheduler takes, and files it refuses with the field that we must name."""

from tests.config.helpers import file, off, on, profile

FIT, BALANCE = "NodeResourcesFit", "NodeResourcesBalancedAllocation"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
GPU = {"name": "example.com/gpu", "ignoredByScheduler": True}
ZONE = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}


def args(name, **fields):
    return profile(args={name: fields})


def extenders(*each, **fields):
    return file(extenders=[{"urlPrefix": "http://127.0.0.1:1", **one} for one in each], **fields)


def strategy(**fields):
    return args(FIT, scoringStrategy=fields)


def ratio(*points, kind="RequestedToCapacityRatio"):
    shape = [{"utilization": x, "score": y} for x, y in points]
    return strategy(type=kind, requestedToCapacityRatio={"shape": shape})


def spread(*constraints):
    return args("PodTopologySpread", defaultingType="List", defaultConstraints=list(constraints))


def term(key, operator, *values, kind="matchExpressions"):
    return {kind: [{"key": key, "operator": operator, "values": list(values)}]}


def required(*terms):
    return args("NodeAffinity", addedAffinity={REQUIRED: {"nodeSelectorTerms": list(terms)}})


def preferred(preference, weight=5):
    affinity = {PREFERRED: [{"weight": weight, "preference": preference}]}
    return args("NodeAffinity", addedAffinity=affinity)


def two(first, second):
    return file(profiles=[{"schedulerName": "a", **first}, {"schedulerName": "b", **second}])


ACCEPTED = {
    "empty": file(),
    "nulls": file(parallelism=None, leaderElection=None, profiles=[None], extenders=None),
    "zeros mean defaults": file(
        clientConnection={"qps": 0, "burst": 0, "contentType": ""},
        leaderElection={"leaseDuration": "0s", "resourceName": "", "resourceLock": ""},
    ),
    "settings": file(
        parallelism=4,
        enableProfiling=False,
        delayCacheUntilActive=True,
        percentageOfNodesToScore=30,
        podInitialBackoffSeconds=7,
        podMaxBackoffSeconds=7,
        clientConnection={"qps": -1, "burst": 3, "acceptContentTypes": "application/json"},
        leaderElection={"leaseDuration": "1h1.5m", "renewDeadline": "1m", "retryPeriod": "750ms"},
    ),
    "no election, no checks": file(
        leaderElection={"leaderElect": False, "resourceLock": "endpoints", "leaseDuration": "1s"}
    ),
    "a profile's own percentage": two({"percentageOfNodesToScore": 0}, {})
    | {"percentageOfNodesToScore": 40},
    "extenders": extenders(
        {"filterVerb": "f", "ignorable": True, "managedResources": [GPU], "httpTimeout": "30s"},
        {"prioritizeVerb": "p", "weight": 2, "bindVerb": "b", "enableHTTPS": True},
        {"preemptVerb": "p", "nodeCacheCapable": True, "tlsConfig": {"insecure": True}},
    ),
    "extenders replace ignoredResources": args(FIT, ignoredResources=["example.com/fpga"])
    | extenders({"managedResources": [GPU]}),
    "extender with Fit off but configured": profile(multiPoint=off(FIT), args={FIT: {}})
    | extenders({"managedResources": [GPU]}),
    "negative weight": profile(multiPoint=on(ImageLocality=-1)),
    "disabling a stranger": profile(filter=off("EBSLimits", "Nobody")),
    "args of a stranger": args("Nobody", x=1),
    "args where none are taken": args("TaintToleration", x=1),
    "null args": profile(args={FIT: None, "InterPodAffinity": None}),
    "typed args": args(FIT, apiVersion=file()["apiVersion"], kind=f"{FIT}Args"),
    "resource weights default": strategy(
        type="MostAllocated", resources=[{"name": "cpu"}, {"name": "a.b/c", "weight": 0}]
    ),
    "no resources": strategy(type="MostAllocated", resources=[]),
    "ratio": ratio((0, 0), (100, 10)),
    "unused ratio": ratio((0, 0), kind="LeastAllocated"),
    "ignored": args(FIT, ignoredResources=["a.b/c", "cpu"], ignoredResourceGroups=["a.b"]),
    "balance": args(BALANCE, resources=[{"name": "cpu", "weight": 0}, {"name": "a.b/c"}]),
    "balance nothing": args(BALANCE, resources=[]),
    "affinity weight 0": args("InterPodAffinity", hardPodAffinityWeight=0),
    "spread": spread(ZONE, ZONE | {"whenUnsatisfiable": "ScheduleAnyway"}),
    "spread policies": spread(ZONE | {"minDomains": 3, "nodeTaintsPolicy": "Honor"}),
    "spread type unset": args("PodTopologySpread", defaultingType=""),
    "added affinity": required(term("a", "Gt", "4"), term("b", "Exists"), {}),
    "added name": required(term("metadata.name", "In", "n", kind="matchFields")),
    "added preference": preferred(term("a", "In", "b")),
    "preemption": args("DefaultPreemption", minCandidateNodesPercentage=0),
    "volumes": args("VolumeBinding", bindTimeoutSeconds=0),
    "devices": args("DynamicResources", filterTimeout="1m30s"),
}

REFUSED = [
    ("kind", {"apiVersion": file()["apiVersion"]}),
    ("apiVersion", {"kind": file()["kind"]}),
    ("apiVersion", file("v2")),
    ("apiVersion", file("v1beta3")),
    ("metadata: unknown field", file(metadata={"name": "x"})),
    ("did you mean profiles", file(Profiles=[])),
    ("pod_max_backoff_seconds: unknown", file(pod_max_backoff_seconds=20)),
    ("healthzBindAddress", file(healthzBindAddress="127.0.0.1:1")),
    ("parallelism", file(parallelism=0)),
    ("parallelism", file(parallelism="4")),
    ("parallelism", file(parallelism=True)),
    ("parallelism", file(parallelism=2**31)),
    ("percentageOfNodesToScore", file(percentageOfNodesToScore=101)),
    ("percentageOfNodesToScore", file(percentageOfNodesToScore=1.5)),
    ("profiles[1].percentageOfNodesToScore", two({}, {"percentageOfNodesToScore": -1})),
    ("podInitialBackoffSeconds", file(podInitialBackoffSeconds=0)),
    ("podMaxBackoffSeconds", file(podInitialBackoffSeconds=11)),
    ("clientConnection.burst", file(clientConnection={"burst": -1})),
    ("leaderElection.leaseDuration", file(leaderElection={"leaseDuration": 15})),
    ("leaderElection.leaseDuration", file(leaderElection={"leaseDuration": "15"})),
    ("leaderElection.leaseDuration", file(leaderElection={"leaseDuration": "1d"})),
    ("leaseDuration", file(leaderElection={"leaseDuration": "10s"})),
    ("retryPeriod", file(leaderElection={"retryPeriod": "-1s"})),
    ("resourceLock", file(leaderElection={"resourceLock": "endpoints"})),
    ("profiles", file(profiles={"schedulerName": "a"})),
    ("profiles[0].schedulerName", file(profiles=[{"schedulerName": ""}])),
    ("profiles[1].schedulerName", file(profiles=[{"schedulerName": "a"}, {}])),
    ("profiles[1].schedulerName", two({}, {"schedulerName": "a"})),
    ("profiles[1].plugins.queueSort", two({}, {"plugins": {"queueSort": on("PrioritySort")}})),
    ("plugins.prefilter: unknown field; did you mean preFilter?", profile(prefilter={})),
    ("filter.enabled[0]: there is no plugin 'Nobody'", profile(filter=on("Nobody"))),
    ("did you mean NodeAffinity", profile(multiPoint=on("NodeAfinity"))),
    ("no plugin '*'", profile(multiPoint=on("*"))),
    ("EBSLimits was removed", profile(filter=on("EBSLimits"))),
    ("pluginConfig[0]: EBSLimits was removed", args("EBSLimits")),
    ("ImageLocality does not extend filter", profile(filter=on("ImageLocality"))),
    ("score.enabled[1]: ImageLocality is listed twice", profile(score=on(*["ImageLocality"] * 2))),
    ("multiPoint.enabled: NodeName is listed twice", profile(multiPoint=on(*["NodeName"] * 2))),
    ("plugins.queueSort", profile(multiPoint=off("PrioritySort"))),
    ("plugins.bind", profile(bind=off("*"))),
    ("weight of ImageLocality", profile(score=on(ImageLocality=-1))),
    ("score.enabled[0].weight", profile(score=on(ImageLocality=2**31))),
    ("configured twice", file(profiles=[{"pluginConfig": [{"name": FIT}, {"name": FIT}]}])),
    ("extenders[0]: weight", extenders({"prioritizeVerb": "p"})),
    ("extenders[0].enableHttps", extenders({"enableHttps": True})),
    ("extenders[0].httpTimeout", extenders({"httpTimeout": 5})),
    ("bindVerb", extenders({"bindVerb": "a"}, {"bindVerb": "b"})),
    ("example.com/gpu", extenders({"managedResources": [GPU]}, {"managedResources": [GPU]})),
    *(
        ("managedResources[0]", extenders({"managedResources": [{"name": name}]}))
        for name in ("cpu", "kubernetes.io/x", "requests.a/b", "A/b", "a/b/c", "a/" + "b" * 64)
    ),
    ("tlsConfig", extenders({"tlsConfig": {"insecure": True, "caData": "YQ=="}})),
    ("tlsConfig.keyData", extenders({"tlsConfig": {"keyData": "not base64"}})),
    ("ignoredByScheduler", profile(multiPoint=off(FIT)) | extenders({"managedResources": [GPU]})),
    ("args", profile(args={FIT: ["x"]})),
    ("args.kind", args(FIT, kind="InterPodAffinityArgs")),
    ("args.apiVersion", args(FIT, apiVersion=file("v1beta3")["apiVersion"])),
    ("did you mean scoringStrategy", args(FIT, scoringStrategie={})),
    ("ignored_resources", args(FIT, ignored_resources=[])),
    ("ignoredResources", args(FIT, ignoredResources=["a b"])),
    ("ignoredResourceGroups", args(FIT, ignoredResourceGroups=["a.b/c"])),
    ("ignoredResourceGroups", args(FIT, ignoredResourceGroups=[""])),
    ("type", strategy(type="Tightest")),
    ("type", strategy(resources=[{"name": "cpu"}])),
    ("weight", strategy(type="MostAllocated", resources=[{"name": "cpu", "weight": 101}])),
    ("weight", strategy(type="MostAllocated", resources=[{"name": "cpu", "weight": -1}])),
    ("requestedToCapacityRatio", strategy(type="RequestedToCapacityRatio")),
    ("shape", ratio()),
    ("shape", ratio(kind="LeastAllocated")),
    ("shape", ratio((50, 1), (50, 2))),
    ("shape", ratio((0, 11))),
    ("shape", ratio((101, 1))),
    ("resources", args(BALANCE, resources=[{"name": "cpu", "weight": 2}])),
    ("resources", args(BALANCE, resources=[{"name": "cpu"}, {"name": "cpu"}])),
    ("hardPodAffinityWeight", args("InterPodAffinity", hardPodAffinityWeight=101)),
    (
        "hardPodAffinityWeight",
        profile(
            multiPoint=off("InterPodAffinity"),
            args={"InterPodAffinity": {"hardPodAffinityWeight": -1}},
        ),
    ),
    ("defaultingType", args("PodTopologySpread", defaultingType="None")),
    ("defaultingType", args("PodTopologySpread", defaultConstraints=[ZONE])),
    ("maxSkew", spread(ZONE | {"maxSkew": 0})),
    ("topologyKey", spread(ZONE | {"topologyKey": ""})),
    ("topologyKey", spread(ZONE | {"topologyKey": "a b"})),
    ("whenUnsatisfiable", spread(ZONE | {"whenUnsatisfiable": "Never"})),
    ("labelSelector", spread(ZONE | {"labelSelector": {}})),
    ("defaultConstraints", spread(ZONE, ZONE)),
    ("addedAffinity", required(term("a", "Near", "b"))),
    ("addedAffinity", required(term("a", "In"))),
    ("addedAffinity", required(term("a", "Gt", "b"))),
    ("addedAffinity", required(term("a b", "Exists"))),
    ("addedAffinity", required(term("a", "In", "b c"))),
    ("addedAffinity", required(term("metadata.name", "In", "m", "n", kind="matchFields"))),
    ("addedAffinity", required(term("metadata.name", "Exists", kind="matchFields"))),
    ("addedAffinity", preferred(term("a", "Gt", "b"))),
    ("minCandidateNodesPercentage", args("DefaultPreemption", minCandidateNodesPercentage=101)),
    ("minCandidateNodesAbsolute", args("DefaultPreemption", minCandidateNodesAbsolute=-1)),
    (
        "minCandidateNodes",
        args("DefaultPreemption", minCandidateNodesAbsolute=0, minCandidateNodesPercentage=0),
    ),
    ("bindTimeoutSeconds", args("VolumeBinding", bindTimeoutSeconds=-1)),
    ("shape", args("VolumeBinding", shape=[{"utilization": 0, "score": 0}])),
    ("filterTimeout", args("DynamicResources", filterTimeout="-1s")),
    ("filterTimeout", args("DynamicResources", filterTimeout=10)),
]
