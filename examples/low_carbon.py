"""Prefers the regions where electricity is cleanest now, as a background task finds out.

`url` answers with grams of CO2 per kWh by region: `{"eu-north-1": 30, "eu-central-1": 380}`.
"""

from dataclasses import dataclass

import aiohttp
import msgspec

import bayplan

REGION = "topology.kubernetes.io/region"
DIRTIEST = 800
UNKNOWN = 400


class LowCarbon(bayplan.Plugin):
    weight = 5

    @dataclass
    class Args:
        url: str
        period_seconds: float = 300

    def __init__(self) -> None:
        self._grams: dict[str, float] = {}
        self._good_until = 0.0
        self.handle.every(self.args.period_seconds, self._poll)

    async def _poll(self) -> None:
        """A failure is logged, and the figures that we have stay good for a while."""
        async with aiohttp.request(
            "GET", self.args.url, timeout=aiohttp.ClientTimeout(5), raise_for_status=True
        ) as reply:
            self._grams = msgspec.json.decode(await reply.read(), type=dict[str, float])
        self._good_until = self.handle.now() + 3 * self.args.period_seconds

    def pre_score(self, cycle: bayplan.Cycle, nodes: bayplan.Nodes) -> bayplan.Skip | None:
        return None if self.handle.now() < self._good_until else bayplan.SKIP

    def score(self, cycle: bayplan.Cycle, nodes: bayplan.Nodes) -> bayplan.Scores:
        grams = nodes.map_label(REGION, lambda region: self._grams.get(region or "", UNKNOWN))
        return 100 * (1 - grams.clip(0, DIRTIEST) / DIRTIEST)
