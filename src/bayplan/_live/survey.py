from bayplan._live.read_cluster import read_cluster as survey

__all__ = ["survey"]
