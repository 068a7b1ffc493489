"""Binds a pod through the API server."""

from bayplan import Cycle, Plugin


class DefaultBinder(Plugin):
    async def bind(self, cycle: Cycle, node_name: str) -> None:
        await self.handle.api.bind(cycle.pod, node_name)
