"""Random workloads, and the changes that a release makes to them."""

from __future__ import annotations

import copy

from tools.apiclient import Json
from tools.stories.story import HOSTNAME, ZONE, Dice, Story, manifest

PRIORITIES = {"low": 10, "high": 1000, "patient": 2000}
_CPUS = (100, 250, 250, 500, 500, 750, 1000, 1500)
_RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def pod_spec(workload: Json) -> Json:
    return workload["spec"] if workload["kind"] == "Pod" else workload["spec"]["template"]["spec"]


def cpu_of(spec: Json) -> int:
    """Of the main container, in millicores."""
    return int(spec["containers"][0]["resources"].get("requests", {}).get("cpu", "0m")[:-1])


class Workloads:
    def __init__(self, story: Story, dice: Dice) -> None:
        self._story, self._dice = story, dice
        self._made = 0
        # A team tends to write all its manifests alike.
        self._sets_limits, self._hardened = dice.choice((0.2, 0.9, 1)), dice.choice((0.1, 0.6, 1))

    def new(self, kind: str, namespace: str) -> list[Json]:
        """A workload, after the claim that it needs, if any."""
        dice = self._dice
        self._made += 1
        stem = {"Deployment": "web", "StatefulSet": "db", "DaemonSet": "agent", "Job": "task"}
        name = f"{stem.get(kind, 'bare')}{self._made}"
        labels = {"app": name, "tier": dice.choice(("front", "back"))}
        pod = self._pod(name, kind)
        if kind == "Pod":
            bare = manifest("v1", kind, name, namespace, spec=pod)
            bare["metadata"]["labels"] = labels
            return [bare]
        spec: Json = {"template": {"metadata": {"labels": labels}, "spec": pod}}
        if kind == "Job":
            self._make_job(spec)
            return [manifest("batch/v1", kind, name, namespace, spec=spec)]
        spec["selector"] = {"matchLabels": {"app": name}}
        workload = manifest("apps/v1", kind, name, namespace, spec=spec)
        if kind != "DaemonSet":
            spec["replicas"] = self._replicas(pod)
        if kind == "StatefulSet":
            spec["serviceName"] = name
            spec["podManagementPolicy"] = dice.weighted(OrderedReady=3, Parallel=2)
            if dice.chance(0.6):
                spec["volumeClaimTemplates"] = [
                    {"metadata": {"name": "data"}, "spec": self._claim()}
                ]
        self._choose_strategy(workload)
        if kind == "Deployment" and dice.chance(0.17):
            spec["replicas"] = 1
            source = {"persistentVolumeClaim": {"claimName": name}}
            pod.setdefault("volumes", []).append({"name": "data", **source})
            claim = manifest("v1", "PersistentVolumeClaim", name, namespace, spec=self._claim())
            return [claim, workload]
        return [workload]

    def finished_job(self, namespace: str) -> Json:
        """Its pods succeed long before the action, and stay."""
        (job,) = self.new("Job", namespace)
        job["spec"]["template"]["metadata"]["annotations"] = {"bayplan/duration": "100ms"}
        container = self._container("main", 100)
        job["spec"]["template"]["spec"] = {
            "containers": [container],
            "restartPolicy": "Never",
            "nodeSelector": self._story.node_selector,
        }
        return job

    def changed(self, workload: Json) -> Json:
        """The workload's manifest in the next release."""
        dice, workload = self._dice, copy.deepcopy(workload)
        spec, pod = workload["spec"], pod_spec(workload)
        main = pod["containers"][0]
        what = dice.weighted(image=5, env=2, resources=3, placement=1.2, priority=0.8, security=0.5)
        if what == "env":
            main["env"] = [{"name": "FEATURE", "value": "on"}]
        else:
            main["image"] = "app:2"
        if what == "resources":
            cpu = int((cpu_of(pod) or 250) * dice.choice((0.5, 1.2, 1.5, 2, 3)))
            resources = self._container("main", cpu)["resources"]
            forgets_limits = dice.chance(0.15)
            main["resources"] |= (
                {"requests": resources["requests"]} if forgets_limits else resources
            )
        elif what == "placement":
            dice.choice((self._keep_apart, self._spread, self._pin))(
                pod, workload["metadata"]["name"]
            )
        elif what == "priority":
            pod["priorityClassName"] = self._story.name(dice.weighted(high=4, low=1, missing=1))
        elif what == "security":
            main["securityContext"] = dice.choice(({"privileged": True}, {"runAsUser": 0}))
        if "replicas" in spec and dice.chance(0.2):
            spec["replicas"] = max(1, spec["replicas"] + dice.choice((-1, 1, 1, 2)))
        elif "replicas" in spec and dice.chance(0.05):
            del spec["replicas"]  # kubectl apply then resets it to 1
        if workload["kind"] != "Job" and dice.chance(0.2):
            self._choose_strategy(workload)
        return workload

    def _pod(self, name: str, kind: str) -> Json:
        dice, is_daemon = self._dice, kind == "DaemonSet"
        cpu = dice.choice(_CPUS[:3] if is_daemon else _CPUS)
        main = self._container("main", cpu)
        pod: Json = {"containers": [main], "nodeSelector": self._story.node_selector}
        if dice.chance(0.05):
            main["resources"] = {}
        if dice.chance(0.15):
            helper = self._container("helper", dice.choice((100, 100, 2 * cpu)), memory=64)
            if dice.chance(0.3):
                helper["resources"] = {}
            if dice.chance(0.4):
                helper["restartPolicy"] = "Always"
            pod["initContainers"] = [helper]
        if dice.chance(self._hardened):
            for container in (main, *pod.get("initContainers", ())):
                container["securityContext"] = _RESTRICTED
        if dice.chance(0.4 if is_daemon else 0.1):
            port = 9100 if is_daemon else dice.choice((8080, 8443))
            main["ports"] = [{"containerPort": port, "hostPort": port}]
        if dice.chance(0.2):
            source = dice.choice(({"emptyDir": {}}, {"emptyDir": {}}, {"hostPath": {"path": "/x"}}))
            pod["volumes"] = [{"name": "scratch", **source}]
        if dice.chance(0.35):
            pod["priorityClassName"] = self._story.name(dice.weighted(low=2, high=3, patient=1))
        if dice.chance(0.6 if is_daemon else 0.06):
            pod["tolerations"] = [{"operator": "Exists"}]
        elif dice.chance(0.3):
            pod["tolerations"] = [{"key": "dedicated", "operator": "Exists"}]
        if dice.chance(0.12):
            self._pin(pod, name)
        if not is_daemon and dice.chance(0.22):
            self._keep_apart(pod, name)
        if not is_daemon and dice.chance(0.22):
            self._spread(pod, name)
        return pod

    def _container(self, name: str, cpu: int, memory: int = 0) -> Json:
        memory = memory or self._dice.choice((128, 256, 512, 1024, 2048))
        resources = {"requests": {"cpu": f"{cpu}m", "memory": f"{memory}Mi"}}
        if self._dice.chance(self._sets_limits):
            burst = self._dice.choice((1, 2))
            resources["limits"] = {"cpu": f"{burst * cpu}m", "memory": f"{burst * memory}Mi"}
        return {"name": name, "image": "app:1", "resources": resources}

    def _pin(self, pod: Json, _: str) -> None:
        pool = self._dice.choice(self._story.pools)
        if self._dice.chance(0.6):
            pod["nodeSelector"] = pod["nodeSelector"] | {"bayplan/pool": pool["metadata"]["name"]}
            pod.setdefault("tolerations", [{"key": "dedicated", "operator": "Exists"}])
        else:
            zones = {"key": ZONE, "operator": "In", "values": pool["spec"]["zones"][:2]}
            terms = {"nodeSelectorTerms": [{"matchExpressions": [zones]}]}
            required = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
            pod.setdefault("affinity", {})["nodeAffinity"] = required

    def _keep_apart(self, pod: Json, name: str) -> None:
        term = self._among_replicas(name, HOSTNAME if self._dice.chance(0.75) else ZONE)
        if self._dice.chance(0.8):
            rule = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
        else:
            weighted = {"weight": 100, "podAffinityTerm": term}
            rule = {"preferredDuringSchedulingIgnoredDuringExecution": [weighted]}
        pod.setdefault("affinity", {})["podAntiAffinity"] = rule

    def _spread(self, pod: Json, name: str) -> None:
        constraint = self._among_replicas(name, self._dice.choice((HOSTNAME, ZONE, ZONE))) | {
            "maxSkew": self._dice.choice((1, 1, 2)),
            "whenUnsatisfiable": self._dice.weighted(DoNotSchedule=4, ScheduleAnyway=1),
            "nodeTaintsPolicy": self._dice.weighted(Ignore=2, Honor=1),
        }
        pod["topologySpreadConstraints"] = [constraint]

    def _among_replicas(self, name: str, topology: str) -> Json:
        term: Json = {"topologyKey": topology, "labelSelector": {"matchLabels": {"app": name}}}
        if self._dice.chance(0.2):
            term["matchLabelKeys"] = ["pod-template-hash"]
        return term

    def _replicas(self, pod: Json) -> int:
        """Mostly no more than can run, where replicas exclude one another."""
        replicas = self._dice.choice((1, 2, 2, 3, 3, 3, 4, 5))
        rules = pod.get("affinity", {}).get("podAntiAffinity", {})
        terms = rules.get("requiredDuringSchedulingIgnoredDuringExecution", [])
        general = self._story.pools[0]["spec"]
        if terms and terms[0]["topologyKey"] == ZONE:
            return min(replicas, len(general["zones"]))
        if terms or "ports" in pod["containers"][0]:
            return min(replicas + 1, general["count"])
        return replicas

    def _claim(self) -> Json:
        kind = self._dice.weighted(zonal=5, local=1)
        is_exclusive = kind == "zonal" and self._dice.chance(0.15)
        return {
            "storageClassName": self._story.name(kind),
            "accessModes": ["ReadWriteOncePod" if is_exclusive else "ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
        }

    def _choose_strategy(self, workload: Json) -> None:
        dice, spec = self._dice, workload["spec"]
        if workload["kind"] == "Deployment":
            surge, unavailable = dice.choice(
                [(1, 0), (1, 0), (0, 1), (1, 1), (2, 0), ("100%", 0), ("50%", "50%"), (0, "10%")]
            )
            rolling = {"maxSurge": surge, "maxUnavailable": unavailable}
            if dice.chance(0.65):
                rolls = {"type": "RollingUpdate", "rollingUpdate": rolling}
                spec["strategy"] = rolls if dice.chance(0.75) else {"type": "Recreate"}
        elif dice.chance(0.08):
            spec["updateStrategy"] = {"type": "OnDelete"}
        elif dice.chance(0.4):
            rolling = {"partition": dice.randint(0, 2)}
            if workload["kind"] == "DaemonSet":
                surge, unavailable = dice.choice([(1, 0), ("50%", 0), (0, 2), (0, "50%")])
                rolling = {"maxSurge": surge, "maxUnavailable": unavailable}
            spec["updateStrategy"] = {"type": "RollingUpdate", "rollingUpdate": rolling}

    def _make_job(self, spec: Json) -> None:
        dice = self._dice
        spec["template"]["spec"]["restartPolicy"] = "Never"
        spec["parallelism"] = spec["completions"] = dice.choice((1, 2, 2, 3))
        style = dice.weighted(plain=6, tolerant=1.5, strict=1, indexed=1.5)
        if style == "indexed":
            spec |= {"completionMode": "Indexed", "backoffLimitPerIndex": dice.choice((0, 1))}
            return
        spec["backoffLimit"] = dice.choice((0, 0, 1, 2, 6, 6))
        if style == "tolerant":
            rule = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
            spec["podFailurePolicy"] = {"rules": [rule]}
        elif style == "strict":
            rule = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [1]}}
            spec["podFailurePolicy"] = {"rules": [rule]}
        elif dice.chance(0.3):
            spec["template"]["spec"]["restartPolicy"] = "OnFailure"
