"""The recorder on a real control plane, with stories whose endings are known beforehand."""

from tests.kubelet.builders import pod, pool, workload
from tools.stories.record import record
from tools.stories.story import DRIVER, Story, manifest, seed_of


def small_story(seed, replicas, cpu, **fields):
    """Two nodes of 4 cpu, and the Deployment `web`."""
    story = Story(seed)
    story.pools = [pool(story.name("general"), count=2, zones=["a"], labels=story.node_selector)]
    story.setting = [manifest("v1", "Namespace", story.name("shop"))]
    story.workloads = [web(story, replicas, cpu, **fields)]
    return story


def web(story, replicas, cpu, **fields):
    made = workload("Deployment", pod("web", cpu=cpu, **fields), replicas=replicas)
    made["metadata"]["namespace"] = story.name("shop")
    made["spec"]["template"]["spec"]["nodeSelector"] = story.node_selector
    return made


def drain_of_an_unready_pod(seed, policy):
    story = small_story(seed, 1, cpu=1)
    spec = {"selector": {}, "minAvailable": 1, "unhealthyPodEvictionPolicy": policy}
    story.later = [
        manifest("policy/v1", "PodDisruptionBudget", "web", story.name("shop"), spec=spec)
    ]
    story.unready = [("web", 0)]
    story.action = {"drain": {"workload": "web", "place": 0, "extent": "node"}}
    return story


def scale_past_a_quota(seed):
    story = small_story(seed, 1, cpu=1)
    shop, spec = story.name("shop"), {"hard": {"requests.cpu": 1000}}
    story.quotas = [manifest("v1", "ResourceQuota", "compute", shop, spec=spec)]
    story.action = {
        "scale": {"kind": "deployment", "namespace": shop, "name": "web", "replicas": 3}
    }
    return story


def surge_away_from_its_disk(seed):
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    story, storage = small_story(seed, 1, cpu=3, volumes=volumes), "storage.k8s.io/v1"
    binding = {"provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer"}
    story.setting.append(manifest(storage, "StorageClass", story.name("zonal"), **binding))
    for node in story.nodes:
        spec = {"drivers": [{"name": DRIVER, "nodeID": node}]}
        story.setting.append(manifest(storage, "CSINode", node, spec=spec))
    spec = {
        "storageClassName": story.name("zonal"),
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    claim = manifest("v1", "PersistentVolumeClaim", "data", story.name("shop"), spec=spec)
    story.workloads.insert(0, claim)
    story.action = {"release": [web(story, 1, cpu=2, volumes=volumes)]}
    return story


def test_stories_side_by_side_each_get_their_own_dump_and_ending(kubernetes_binaries):
    stories = [
        drain_of_an_unready_pod(1, "AlwaysAllow"),
        drain_of_an_unready_pod(2, "IfHealthyBudget"),
        scale_past_a_quota(3),
        surge_away_from_its_disk(4),
    ]
    recordings = record(stories, print, patience=3)

    ends = [each["end"] for each in recordings]
    causes = [[problem["cause"] for problem in end["problems"]] for end in ends]
    assert causes == [[], ["Budget"], ["Quota"], ["MultiAttach"]]
    assert [end["good"] for end in ends] == [True, False, False, False]
    (moved,) = ends[0]["pods"].values()
    assert moved["ready"] and moved["node"] not in recordings[0]["action"]["drain"]
    assert len(ends[2]["pods"]) == 2
    for recording in recordings:
        dumped = recording["cluster"]["items"]
        assert {seed_of(each) for each in dumped} == {recording["seed"], None}
        assert [each["kind"] for each in dumped if each["kind"] in ("Node", "Pod")] == [
            "Node",
            "Node",
            "Pod",
        ]
