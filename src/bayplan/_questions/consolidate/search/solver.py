"""HiGHS, for integer programs that are written one variable and one row at a time."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayplan._cluster.columns import Floats

if TYPE_CHECKING:
    from highspy import Highs


def new_solver(**options: str | float) -> "Highs":
    from highspy import Highs  # It is slow to import.

    highs = Highs()  # type: ignore[no-untyped-call]
    for name, value in {"output_flag": False, "threads": 1, **options}.items():
        highs.setOptionValue(name, value)
    return highs


class Solution(NamedTuple):
    values: Floats | None
    """The best that was found, if any."""
    bound: float
    is_final: bool
    """Whether nothing better exists."""


class IntegerProgram:
    def __init__(self) -> None:
        self._variables: list[tuple[float, float, float, float, bool]] = []
        self._terms: list[tuple[int, float]] = []
        self._starts: list[int] = []
        self._most: list[float] = []

    def variable(
        self, cost: float, least: float, most: float, start: float = 0, *, whole: bool = True
    ) -> int:
        self._variables.append((cost, least, most, start, whole))
        return len(self._variables) - 1

    def at_most(self, most: float, terms: Iterable[tuple[int, float]]) -> None:
        """Each term is a variable and its factor."""
        self._starts.append(len(self._terms))
        self._terms += (term for term in terms if term[1])
        self._most.append(most)

    def minimize(self, seconds: float, gap: float) -> Solution:
        highs = new_solver(time_limit=float(seconds), mip_rel_gap=0.0, mip_abs_gap=gap)
        cost, least, most, start, whole = np.array(self._variables, float).T.copy()
        columns, factors = np.array(self._terms, float).reshape(-1, 2).T.copy()
        every, rows = np.arange(len(cost), dtype=np.int32), len(self._most)
        highs.addVars(len(cost), least, most)
        highs.changeColsCost(len(cost), every, cost)
        highs.changeColsIntegrality(len(cost), every, whole.astype(np.uint8))
        highs.addRows(
            rows,
            np.full(rows, -np.inf),
            np.array(self._most, float),
            len(factors),
            np.array(self._starts, np.int32),
            columns.astype(np.int32),
            factors,
        )
        highs.setSolution(len(cost), every, start)
        highs.run()
        info = highs.getInfo()
        found = info.primal_solution_status == 2
        return Solution(
            np.array(highs.getSolution().col_value).round() if found else None,
            info.mip_dual_bound,
            highs.getModelStatus().name in ("kOptimal", "kInfeasible"),
        )
