"""A plan's steps as a bash script. Every name in it is quoted, and none is in a comment."""

from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.resources import files
from shlex import quote

from bayplan._questions.steps import (
    STEERING_TAINT,
    AddNodes,
    Cordon,
    DrainNodes,
    RemoveNodes,
    SteerPod,
    Step,
)
from bayplan._wording import printable

_SHEBANG = "#!/usr/bin/env bash\n"


def script(steps: Sequence[Step], kubectl_flags: Sequence[str] = ()) -> str:
    """`kubectl_flags` name the cluster that the plan was made for."""
    functions = files(__package__).joinpath("script.sh").read_text("utf-8")
    settings = (
        f"kubectl_flags=({' '.join(map(quote, kubectl_flags))})\n"
        f"steering_taint={STEERING_TAINT.key}\n"
        f"steps={len(steps)}\n"
    )
    # Nothing runs before the last line, so a script that was cut short does nothing.
    plan = "".join(f"  {line}\n" for line in _commands(steps))
    return f'{_SHEBANG}{functions}\n{settings}\nplan() {{\n{plan}}}\n\nmain "$@"\n'


def refusal(why: str) -> str:
    """What stands in for a plan that is not safe, so that `bayplan ... | bash` fails too."""
    return f"{_SHEBANG}printf '%s\\n' {_quoted(why)} >&2\nexit 1\n"


def _commands(steps: Sequence[Step]) -> Iterator[str]:
    # New nodes, and pods that have moved, have names that only the running script knows.
    variables: dict[str | tuple[str, str], str] = {}
    moves_left = Counter((s.namespace, s.name) for s in steps if isinstance(s, SteerPod))

    def nodes(*names: str) -> str:
        return " ".join(variables.get(name) or _quoted(name) for name in names)

    named = dict.fromkeys(name for step in steps for name in _nodes_of(step))
    added = {name for step in steps if isinstance(step, AddNodes) for name in step.nodes}
    yield f"expect_nodes {nodes(*(name for name in named if name not in added))}".rstrip()
    for number, step in enumerate(steps, 1):
        match step:
            case Cordon():
                yield f"step {number} cordon {nodes(*step.nodes)}"
            case DrainNodes():
                flag = f"--delete-emptydir-data={str(step.deletes_empty_dirs).lower()}"
                yield f"step {number} drain {flag} {nodes(*step.nodes)}"
            case SteerPod():
                pod = step.namespace, step.name
                name = f"{_quoted(step.namespace)} {variables.get(pod) or _quoted(step.name)}"
                yield f"step {number} move {name} {nodes(step.from_node, step.node)}"
                moves_left[pod] -= 1
                if moves_left[pod]:
                    variables[pod] = f'"$pod_of_step_{number}"'
                    yield f"pod_of_step_{number}=$replacement"
            case AddNodes():
                yield f"step {number} add_nodes {len(step.nodes)} {_quoted(step.selector)}"
                yield f'nodes_of_step_{number}=("${{arrived[@]}}")'
                for index, name in enumerate(step.nodes):
                    variables[name] = f'"${{nodes_of_step_{number}[{index}]}}"'
            case RemoveNodes():
                yield f"step {number} remove_nodes {nodes(*step.nodes)}"


def _nodes_of(step: Step) -> tuple[str, ...]:
    return (step.from_node, step.node) if isinstance(step, SteerPod) else step.nodes


def _quoted(text: str) -> str:
    return quote(printable(text))
