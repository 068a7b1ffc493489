"""Higher priority first, then first come, first served."""

from bayplan import Plugin, Pod


class PrioritySort(Plugin):
    fixed_order = True

    def sort_key(self, pod: Pod, since: float) -> tuple[int, float]:
        return -pod.priority, since
