"""The CPU that a pod's two requests take, through bayplan's own HTTP client and through aiohttp.

Both send the same binding and event over TLS to one real API server, on the event loop and with
the number of connections that `bayplan run` has. aiohttp does no retrying or rate limiting here.
"""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import aiohttp
import msgspec
import uvloop

from bayplan._kube import CONNECTIONS, Client, Credentials, find_target
from bayplan._objects.times import micro_stamp
from bench.objects import pod
from tools.apiclient import Json
from tools.controlplane import ControlPlane

OWN, AIOHTTP = "bayplan's", "aiohttp"
Post = Callable[[str, Json], Awaitable[object]]


def cpu_seconds_per_pod(pods: int, repeat: int) -> dict[str, float]:
    """The clients take turns, each with `pods` pods a turn. A first turn opens the connections."""
    names = [f"pod-{index}" for index in range(2 * pods * (repeat + 1))]
    with ControlPlane() as plane:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(plane.create, (pod(name, "web") for name in names)))
        credentials = Credentials(find_target(str(plane.kubeconfig("scheduler"))))
        turns = uvloop.run(_take_turns(credentials, names, pods))
        if not all(each["spec"].get("nodeName") for each in plane.items("Pod")):
            raise RuntimeError("some pods were not bound")
    return {client: median(seconds[1:]) / pods for client, seconds in turns.items()}


async def _take_turns(
    credentials: Credentials, names: list[str], pods: int
) -> dict[str, list[float]]:
    identity = credentials.current
    session = aiohttp.ClientSession(
        credentials.target.url,
        connector=aiohttp.TCPConnector(limit=CONNECTIONS, ssl=identity.tls),
        headers=[*identity.headers, ("Content-Type", "application/json")],
        cookie_jar=aiohttp.DummyCookieJar(),
        raise_for_status=True,
    )

    async def through_aiohttp(path: str, body: Json) -> bytes:
        async with session.post(path, data=msgspec.json.encode(body)) as reply:
            return await reply.read()

    seconds = defaultdict(list)
    async with Client(credentials) as own, session:
        clients = [(OWN, lambda *args: own.request("POST", *args)), (AIOHTTP, through_aiohttp)]
        for turn, start in enumerate(range(0, len(names), pods)):
            client, post = clients[turn % 2]
            waiting, started = names[start : start + pods], time.process_time()
            await asyncio.gather(*(_bind_all(post, waiting) for _ in range(CONNECTIONS)))
            seconds[client].append(time.process_time() - started)
    return seconds


async def _bind_all(post: Post, waiting: list[str]) -> None:
    while waiting:
        name = waiting.pop()
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": "node-0"}}
        await post(f"/api/v1/namespaces/default/pods/{name}/binding", binding)
        event = {
            "metadata": {"name": name},
            "eventTime": micro_stamp(time.time()),
            "reportingController": "default-scheduler",
            "reportingInstance": "bench",
            "type": "Normal",
            "reason": "Scheduled",
            "action": "Binding",
            "note": f"Successfully assigned default/{name} to node-0",
            "regarding": {"kind": "Pod", "namespace": "default", "name": name},
        }
        await post("/apis/events.k8s.io/v1/namespaces/default/events", event)
