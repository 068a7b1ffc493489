"""`bayplan completion`."""

from typing import Literal


def completion(shell: Literal["bash", "zsh", "fish"], /) -> int:
    """Print a script that completes commands and flags: source <(bayplan completion bash)."""
    from . import _app

    print(_app().generate_completion(shell=shell))
    return 0
