"""Which devices an expression selects, worked out once for each distinct device."""

from functools import lru_cache

from .slices import SliceDevice

INSTALL_HINT = "device selectors need CEL: pip install 'bayplan[dra]'"

_ANSWERS_KEPT = 100_000


class NoCel(Exception):
    """The extra `dra` is not installed."""


class Selector:
    def __init__(self, expression: str) -> None:
        try:
            from . import cel
        except ImportError as error:
            raise NoCel(INSTALL_HINT) from error
        self._expression = expression
        self._error = cel.CelError
        self._answers: dict[bytes, bool | str] = {}
        self._program: cel.Program | str
        try:
            self._program = cel.Program(expression)
        except cel.CelError as error:
            self._program = str(error)

    def __reduce__(self) -> tuple[object, ...]:
        """A compiled program cannot be copied."""
        return selector, (self._expression,)

    def matches(self, item: SliceDevice) -> bool | str:
        """Whether the device is selected, or why that cannot be said."""
        if isinstance(self._program, str):
            return self._program
        if (answer := self._answers.get(item.fingerprint)) is None:
            try:
                answer = self._program.accepts(item.driver, item.device)
            except self._error as error:
                answer = str(error)
            if len(self._answers) >= _ANSWERS_KEPT:
                self._answers.clear()
            self._answers[item.fingerprint] = answer
        return answer


@lru_cache(maxsize=1024)
def selector(expression: str) -> Selector:
    return Selector(expression)
