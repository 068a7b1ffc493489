from bayplan._live.client.kubeconfig import find_target

__all__ = ["find_target"]
