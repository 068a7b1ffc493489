"""The scheduler in a world that a test controls: it answers each bind, and may delay the watch."""

import asyncio
from collections import deque
from itertools import count

from bayplan._config import load_configuration
from bayplan._errors import ApiError
from bayplan._objects import HOSTNAME, NODE, POD
from bayplan._scheduler import Scheduler
from bayplan._world.blocking import Blocking

_uids = count()


def node(name, cpu=4, labels=None, **spec):
    room = {"cpu": cpu, "memory": "64Gi", "pods": 110}
    labels = {HOSTNAME: name, **(labels or {})}
    metadata = {"name": name, "uid": f"uid-{next(_uids)}", "labels": labels}
    return NODE.convert({"metadata": metadata, "spec": spec, "status": {"allocatable": room}})


def pod_document(name, cpu=1, labels=None, uid=None, port=0, **spec):
    container = {"resources": {"requests": {"cpu": cpu}}, "ports": [{"hostPort": port}]}
    metadata = {"name": name, "namespace": "default", "labels": labels or {}}
    metadata["uid"] = uid or f"uid-{next(_uids)}"
    return {"metadata": metadata, "spec": {"containers": [container], **spec}}


def pod(*args, **fields):
    return POD.convert(pod_document(*args, **fields))


def affinity(kind, app, key=HOSTNAME):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def spread(app, key, when="DoNotSchedule"):
    selector = {"matchLabels": {"app": app}}
    return [
        {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": when, "labelSelector": selector}
    ]


def configuration(**fields):
    header = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    return header | fields


class Rig:
    offline = False

    def __init__(self, *objects, plugins=(), config=None, seed=0):
        self.time = 1000.0
        self.api = self
        self.pods, self.nodes = {}, {}
        """The truth, by name."""
        self.lagging = False
        self.unseen = deque()
        self.answers_binds = True
        self.unanswered = {}
        self.failures, self.events, self.evicted, self.bound = [], [], [], []
        self.wait = Blocking()
        loaded = load_configuration(config, plugins=plugins)
        self.scheduler = Scheduler(loaded, self, seed=seed)
        self.put(*objects)

    # What a test does

    def put(self, *objects):
        for obj in objects:
            kind, truth = (POD, self.pods) if hasattr(obj, "demand") else (NODE, self.nodes)
            truth[obj.name] = obj
            self._send(self.scheduler.put, kind, obj)
        return self

    def delete(self, name):
        kind, truth = (POD, self.pods) if name in self.pods else (NODE, self.nodes)
        self._send(self.scheduler.delete, kind, truth.pop(name))
        return self

    def deliver(self, most=None):
        for _ in range(len(self.unseen) if most is None else min(most, len(self.unseen))):
            send, kind, obj = self.unseen.popleft()
            send(kind, obj)
        return self

    def answer(self, name, error=None):
        """Apply or refuse a bind that is in flight."""
        pod, node_name, outcome = self.unanswered.pop(name)
        error = error or self._apply(pod, node_name)
        outcome.set_exception(error) if error else outcome.set_result(None)
        return self

    def run(self, seconds=0, cycles=None):
        """Schedule until nothing is ready, then again at each timer within `seconds`."""
        end = self.time + seconds
        self.wait(self._run_ready(cycles))
        while seconds and (due := self.scheduler.due) is not None and due <= end:
            self.time = max(self.time, due)
            self.wait(self._run_ready(None))
        self.time = end
        return self

    def where(self, name):
        return self.pods[name].node_name or None

    def state(self, name):
        return self.scheduler.queue.entries[self.pods[name].uid].state.value

    def attempts(self, name):
        return sum(failure.pod.name == name for failure in self.failures) + self.bound.count(name)

    def holders(self, node_name):
        return sorted(each.name for each in self.scheduler.cluster.node(node_name).pods)

    async def _run_ready(self, cycles):
        scheduler = self.scheduler
        for done in range(10_000):
            while True:
                for _ in range(4):  # Enough turns for a task to start, end and be reaped.
                    await asyncio.sleep(0)
                if not scheduler.inbox:
                    break
                scheduler.drain()
            scheduler.drain()
            if done == cycles or not (
                await scheduler.step() or scheduler.inbox or self._starting()
            ):
                return
        raise AssertionError("the scheduler never came to rest")

    def _starting(self):
        return self.scheduler.binds_in_flight > len(self.unanswered)

    def _send(self, send, kind, obj):
        self.unseen.append((send, kind, obj))
        if not self.lagging:
            self.deliver()

    def _apply(self, pod, node_name):
        current = self.pods.get(pod.name)
        if current is None or current.uid != pod.uid or current.node_name:
            return ApiError(409, "the pod is gone or already assigned")
        self.bound.append(pod.name)
        self.put(current.on(node_name))
        return None

    # `World` and `Api`

    def now(self):
        return self.time

    def wake(self):
        pass

    def bind_at_once(self, pod):
        return False

    def withdraw_bind(self, pod):
        return False

    def report(self, failure):
        self.failures.append(failure)

    def announce(self, pod):
        pass

    def clear_nomination(self, pod):
        self.events.append((pod.name, "nomination cleared"))

    def record(self, pod, reason, note, **details):
        self.events.append((pod.name, reason))

    async def evict(self, victim, preemptor, node_name):
        self.evicted.append(victim.name)
        if (current := self.pods.get(victim.name)) and current.uid == victim.uid:
            self.delete(victim.name)

    async def bind(self, pod, node_name):
        outcome = asyncio.get_running_loop().create_future()
        key = pod.name if pod.name not in self.unanswered else pod.uid
        self.unanswered[key] = pod, node_name, outcome
        if self.answers_binds:
            self.answer(key)
        await outcome
