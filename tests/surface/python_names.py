"""The Python API: every exported name, and the members that the manual promises."""

import inspect

import msgspec

import bayplan
import bayplan.objects
import bayplan.testing
from bayplan._objects.demand import Demand
from bayplan._objects.rules import AffinityTerm, Rules
from bayplan._objects.taints import Toleration

# Any other member of a public class is private, with or without an underscore.
MEMBERS = {
    "Api": "get create patch delete bind record",
    "Candidate": "node victims budget_violations",
    "Change": "ADDED DELETED LABELS TAINTS RESOURCES OTHER UPDATED ANY",
    "Cycle": "pod dry_run thorough save load find",
    "Domains": "__len__ count sum per_node",
    "Event": "kind change old new object",
    "Explanation": "outcome best message preemption nodes fixes gang",
    "Gang": """name members min_count required_topology preferred_topology min_resources
        disruption timeout""",
    "Handle": """profile offline api random nodes node now watch filter nomination nominated
        clear_nomination waiting activate evict reviews_victims review_victims spawn every until
        shared dry_run after release gang_of preempt would_place""",
    "Node": "name labels annotations taints pods allocatable requested free whole object",
    "NodeObject": """name labels taints unschedulable allocatable metadata schedules_like
        declared_features""",
    "Nodes": """__len__ __iter__ __getitem__ hypothetical all actual take only without pick
        allocatable requested free named has_label matches map_label map_taints domains count
        holding pods remember names insufficient image requested_by count_by count_with_term
        terms_selecting has_image utilization follow""",
    "Nominate": "node victims broken_budgets reason",
    "Object": "metadata __getitem__",
    "ObjectMeta": "controller",
    "Only": "names",
    "Placement": "namespace name node message",
    "Plugin": """name weight Args args handle wakes_on cheap_filter could_help wake_key describe
        pre_enqueue sort_key pre_filter filter filter_node post_filter pre_score score score_node
        normalize_score reserve unreserve permit pre_bind bind post_bind wake_index
        describe_score suggest_fixes shape_key fixed_order declare_gang count_room
        preemptible after_failure""",
    "Pod": """name namespace key uid labels annotations priority node_name terminating finished
        request requests metadata spec status rules demand whole""",
    "PodSelector": "of",
    "Pods": "__iter__ node priority start_time requested take within",
    "Reject": "reason where resolvable code wording",
    "Release": "version has",
    "Result": "fits summary pods preempted preemptions nodes warnings",
    "Sandbox": "where",
    "Simulation": """run step advance explain add patch remove now nodes pending pod placement
        result plugin fork close release jump history jobs events __enter__""",
    "Store": "__iter__ get within assume restore follow",
    "Suggestion": "text edit target topic cost",
    "Taint": "key value effect",
    "Verdict": "nodes feasible resolvable rejected_by reasons",
    "Wait": "seconds",
    "WaitingPod": "pod allow reject",
    "AffinityTerm": "required attracts weight topology_key selects selector",
    "Demand": "host_ports",
    "Rules": "required_nodes terms spread",
    "Toleration": "tolerates",
    "NodeSelector": "terms matches",
    "Requirement": "accepts",
    "Selector": "requirements matches",
    "SelectorIndex": "add discard matching",
}
OBJECTS = [name for name in vars(bayplan.objects) if not name.startswith("_")]
# These are reached through a pod.
PARTS = {cls.__name__: cls for cls in (AffinityTerm, Demand, Rules, Toleration)}
# bayplan makes the instances of the other classes.
CONSTRUCTED = {
    "Candidate",
    "Gang",
    "Kind",
    "Nominate",
    "Only",
    "Reject",
    "Sandbox",
    "Simulation",
    "Suggestion",
    "Taint",
    "Wait",
}


def python_names():
    for module in (bayplan, bayplan.testing, bayplan.objects):
        for name in getattr(module, "__all__", OBJECTS):
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            yield path
            if inspect.isfunction(value) or name in CONSTRUCTED:
                yield from _parameters(path, value)
            if module is bayplan.objects and isinstance(value, bayplan.Kind):
                fields = _fields(path, msgspec.inspect.type_info(value.struct))
                yield from (each for each in fields if ".metadata." not in each)
            for member in MEMBERS.get(name, "").split():
                yield from _member(f"{path}.{member}", value, member)
    for name, cls in PARTS.items():
        for member in MEMBERS[name].split():
            yield from _member(f"{name}.{member}", cls, member)
    for part in msgspec.structs.fields(bayplan.Pod):
        if part.name in ("metadata", "spec", "status"):
            yield from _fields(f"bayplan.Pod.{part.name}", msgspec.inspect.type_info(part.type))


def _member(path, cls, name):
    if hasattr(cls, name) or name in inspect.get_annotations(cls):
        yield path
    if inspect.isfunction(method := getattr(cls, name, None)) and not name.startswith("__"):
        yield from _parameters(path, method)
        if inspect.iscoroutinefunction(method):
            yield f"{path} is async"


def _parameters(path, function):
    """A line each, so that an optional parameter can be added and nothing else can change."""
    parameters = inspect.signature(function).parameters.values()
    for place, each in enumerate(each for each in parameters if each.name != "self"):
        position = f"{place}: " if each.kind < each.VAR_POSITIONAL else ""
        yield f"{path}({position}{each.replace(annotation=each.empty)})"


def _fields(path, kind):
    for field in getattr(kind, "fields", ()):
        yield f"{path}.{field.name}"
        yield from _fields(f"{path}.{field.name}", field.type)
    for inner in getattr(kind, "types", ()):
        yield from _fields(path, inner)
    if hasattr(kind, "item_type"):
        yield from _fields(f"{path}[]", kind.item_type)
