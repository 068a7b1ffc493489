"""A Gymnasium environment in which the agent picks the job that starts next.

The scheduler still chooses the node, and a job that does not fit does not start.
"""

from typing import Any

import gymnasium as gym
import numpy as np

import bayplan
from bayplan.testing import GPU, nodes, pod

NODES, GPUS, SLOTS, LONGEST = 4, 8, 5, 4 * 3600


class Turnstile(bayplan.Plugin):
    """Keeps every pod out of the queue but the chosen one."""

    wakes_on = {}
    chosen = ""

    def pre_enqueue(self, pod: bayplan.Pod) -> bayplan.Reject | None:
        return None if pod.uid == self.chosen else bayplan.Reject("waits for the agent")


class QueueEnv(gym.Env[np.ndarray, int]):
    """It shows the free GPUs of each node, and the GPUs and duration of the first `SLOTS` jobs.

    An action is a slot. Time passes if that job cannot start, and each hour costs 1 for each job
    that waits.
    """

    observation_space = gym.spaces.Box(0, 1, (NODES + 2 * SLOTS,))
    action_space = gym.spaces.Discrete(SLOTS)

    def __init__(self, jobs: int = 60) -> None:
        self._count = jobs

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        super().reset(seed=seed)
        jobs, arrival, random = [], 0, self.np_random
        for number in range(self._count):
            arrival += random.integers(1, 900)
            duration = min(int(random.exponential(3600)) + 1, LONGEST)
            times = {"bayplan/arrival": str(arrival), "bayplan/duration": str(duration)}
            jobs.append(
                pod(f"job-{number}", gpu=int(random.choice([1, 2, 4, 8])), annotations=times)
            )
        self.sim = bayplan.Simulation(nodes(NODES, gpu=GPUS), jobs, plugins=[Turnstile], timed=True)
        self.sim.jump()
        return self._observation(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, Any]:
        sim, turnstile = self.sim, self.sim.plugin(Turnstile)
        waiting, before = sim.pending, sim.now
        chosen = waiting[min(int(action), len(waiting) - 1)]
        turnstile.chosen = chosen.uid
        turnstile.handle.activate([chosen])
        has_started = sim.step().node is not None
        turnstile.chosen, reward = "", 0.0
        if not has_started:
            sim.jump()
            reward = -len(waiting) * (sim.now - before) / 3600
        while not sim.pending and sim.jump():
            pass
        return self._observation(), reward, not sim.pending, False, {}

    def _observation(self) -> np.ndarray:
        slots = np.zeros((SLOTS, 2))
        for slot, each in zip(slots, self.sim.pending, strict=False):
            slot[:] = each.request(GPU) / GPUS, int(each.annotations["bayplan/duration"]) / LONGEST
        return np.concatenate([self.sim.nodes.free(GPU) / GPUS, slots.ravel()], dtype=np.float32)


def first(observation: np.ndarray) -> int:
    return 0


def shortest_that_fits(observation: np.ndarray) -> int:
    gpus, duration = observation[NODES:].reshape(SLOTS, 2).T
    fits = (gpus > 0) & (gpus <= observation[:NODES].max())
    return int(np.where(fits, duration, 2).argmin())


def play(env: QueueEnv, policy: Any, seed: int = 0) -> float:
    """The hours that jobs have waited."""
    observation, _ = env.reset(seed=seed)
    total, is_over = 0.0, False
    while not is_over:
        observation, reward, is_over, _, _ = env.step(policy(observation))
        total -= reward
    return total


if __name__ == "__main__":
    for each in (first, shortest_that_fits):
        print(f"{each.__name__}: jobs waited {play(QueueEnv(), each):.1f} hours")
