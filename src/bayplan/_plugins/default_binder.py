"""Binds a pod through the API server."""

from bayplan._framework import Cycle, Plugin


class DefaultBinder(Plugin):
    async def bind(self, cycle: Cycle, node_name: str) -> None:
        await self.handle.api.bind(cycle.pod, node_name)
