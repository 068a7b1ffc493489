"""How amounts are written in what the kubelet reports."""


def quantity(resource: str, size: int) -> str:
    """An amount, exactly, as Kubernetes would print it."""
    if resource == "cpu":
        return f"{size}m" if size % 1000 else str(size // 1000)
    if size and (resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")):
        for power, suffix in ((40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")):
            if size % 2**power == 0:
                return f"{size >> power}{suffix}"
    return str(size)
