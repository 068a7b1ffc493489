"""The one-file plugins in examples/."""

import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from bayplan import Simulation
from bayplan._cli import main
from bayplan.testing import Sandbox, node, nodes, pod, pods, profile
from tests.live.running import BAYPLAN, OPEN_METRICS, Running, configuration, node_of, placements
from tools.waiting import wait_for

EXAMPLES = Path(__file__).parents[2] / "examples"
REGION = "topology.kubernetes.io/region"


def test_pack_gpus_fills_one_node_before_the_next(tmp_path, capsys):
    items = [*nodes(4, gpu=4), *pods(8, gpu=1, cpu="100m")]
    (tmp_path / "all.json").write_text(json.dumps({"kind": "List", "items": items}))

    def loads(*flags):
        assert main(["simulate", "-f", str(tmp_path), "-o", "json", *flags]) == 0
        return [*Counter(p["node"] for p in json.loads(capsys.readouterr().out)["pods"]).values()]

    assert loads() == [2, 2, 2, 2]
    assert loads("--plugin", str(EXAMPLES / "pack_gpus.py")) == [4, 4]


@pytest.fixture
def grid():
    """Serves its own `grams`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(server.grams).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.grams, server.url = (
            {"north": 30, "south": 600},
            f"http://127.0.0.1:{server.server_port}",
        )
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


REGIONS = [node(name, labels={REGION: name}) for name in ("north", "south")]


def test_low_carbon_follows_the_grid_and_drops_figures_that_are_stale(grid, caplog):
    config = profile({"LowCarbon": {"url": grid.url}})
    sim = Simulation(REGIONS, pod("early"), config=config, plugins=[EXAMPLES / "low_carbon.py"])
    assert sim.step().node == "north"
    grid.grams = {"north": 900, "south": 100}
    sim.advance(300)
    sim.add(pod("late"))
    assert sim.step().node == "south"
    grid.grams = {"north": "unknown"}
    for seconds, scored in [(899, True), (1, False)]:
        sim.advance(seconds)
        assert ("LowCarbon" in sim.explain("late").nodes[0].scores) == scored
    assert "the background work of plugin LowCarbon failed" in caplog.text


def readers(count):
    return [
        pod(f"reader-{i}", cpu=1, labels={"example.com/dataset": f"d{i}"}) for i in range(count)
    ]


def cached(dataset):
    return {"metadata": {"labels": {f"cached.example.com/{dataset}": "true"}}}


def test_warm_start_gives_the_turn_of_a_fetch_that_fails_to_the_next_pod():
    config = profile({"WarmStart": {"fetches": 1, "timeoutSeconds": 60}})
    sim = Sandbox(node("n"), readers(1), config=config, plugins=[EXAMPLES / "warm_start.py"])
    sim.advance(30)
    sim.add(readers(2)[1], pod("plain"))
    sim.advance(0)
    sim.patch("Node", "n", cached("d1"))
    sim.advance(29)
    assert sim.where() == {"reader-0": None, "reader-1": None, "plain": "n"}
    sim.advance(1)
    assert sim.where() == {"reader-0": None, "reader-1": "n", "plain": "n"}
    assert "did not fetch d0 in time" in sim.placement("reader-0").message
    sim.patch("Node", "n", cached("d0"))
    assert sim.run().fits


def test_both_work_on_the_real_api_server(plane, grid):
    plane.apply([*REGIONS, *readers(2)])
    args = {"WarmStart": {"fetches": 1}, "LowCarbon": {"url": grid.url}}
    config = configuration(plane.kubeconfig(), profiles=profile(args)["profiles"])
    flags = [f"--plugin={EXAMPLES / name}.py" for name in ("warm_start", "low_carbon")]
    argv = [BAYPLAN, "run", OPEN_METRICS, f"--cert-dir={plane.dir / 'serving'}", *flags]
    scheduler = Running(plane, argv, config)
    for turn in range(2):
        wait_for(lambda turn=turn: plane.get("ConfigMap", f"fetch-d{turn}-north"), 30)
        assert (
            sum(m["metadata"]["name"].startswith("fetch") for m in plane.items("ConfigMap"))
            == turn + 1
        )
        assert placements(plane)[f"reader-{turn}"] is None
        plane.call("PATCH", "/api/v1/nodes/north", cached(f"d{turn}"))
        assert node_of(plane, f"reader-{turn}") == "north"
    assert "Traceback" not in scheduler.log
