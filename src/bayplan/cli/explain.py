"""`bayplan explain`."""

from bayplan.report.as_json import print_json

from .options import DEFAULTS, Offline


def explain(*pods: str, options: Offline = DEFAULTS) -> int:
    """Say why a pod is Pending, or where it would go and why.

    Parameters
    ----------
    pods
        NAME or NAMESPACE/NAME. By default every pending pod, each judged alone.
    """
    explanations = options.load().explain(*pods)
    if options.output == "json":
        print_json({"pods": explanations})
    else:
        for each in explanations:
            print(f"{each.namespace}/{each.name}: {each.message or ', '.join(each.best)}")
    return int(any(each.outcome != "Schedulable" for each in explanations))
