"""`bayplan completion`."""

from typing import Literal

from . import _app


def completion(shell: Literal["bash", "zsh", "fish"], /) -> int:
    """Print a script that completes commands and flags.

    For example:
      source <(bayplan completion bash)
    """
    print(_app().generate_completion(shell=shell))
    return 0
