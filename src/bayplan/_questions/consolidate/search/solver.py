"""HiGHS, for programs that are written as arrays of variables and one row at a time."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bayplan._cluster.columns import Floats, Ints, Rows

if TYPE_CHECKING:
    from highspy import Highs


def new_solver(**options: str | float) -> "Highs":
    from highspy import Highs  # It is slow to import.

    highs = Highs()  # type: ignore[no-untyped-call]
    for name, value in {"output_flag": False, "threads": 1, **options}.items():
        highs.setOptionValue(name, value)
    return highs


class Solution(NamedTuple):
    values: Ints | None
    """The best that was found, if any."""
    bound: float
    is_final: bool
    """Whether nothing better exists."""


class IntegerProgram:
    def __init__(self) -> None:
        self._highs, self._start = new_solver(mip_rel_gap=0.0), list[float]()

    def variables(
        self, cost: ArrayLike, least: ArrayLike, most: ArrayLike, start: ArrayLike
    ) -> Rows:
        """Their numbers, in the shape to which the arguments broadcast."""
        arrays = np.broadcast_arrays(cost, least, most, start)
        costs, lower, upper, starts = (each.astype(float).ravel() for each in arrays)
        numbers = np.arange(len(costs), dtype=np.int32) + len(self._start)
        self._highs.addVars(len(costs), lower, upper)
        self._highs.changeColsCost(len(costs), numbers, costs)
        self._start += starts.tolist()
        return numbers.astype(np.intp).reshape(arrays[0].shape)

    def at_most(self, most: float, *terms: tuple[ArrayLike, ArrayLike]) -> None:
        """Each term is some variables and their factors."""
        pairs = [np.broadcast_arrays(*term) for term in terms]
        numbers, factors = (np.concatenate(side, None) for side in zip(*pairs, strict=True))
        numbers, factors = numbers[factors != 0].astype(np.int32), factors[factors != 0]
        self._highs.addRow(-np.inf, most, len(numbers), numbers, factors.astype(float))

    def duals(self) -> Floats:
        """If variables could be fractions: what one more unit of each row's bound would save."""
        self._highs.run()
        return -np.array(self._highs.getSolution().row_dual)

    def minimize(self, seconds: float, gap: float) -> Solution:
        highs, every = self._highs, np.arange(count := len(self._start), dtype=np.int32)
        highs.setOptionValue("time_limit", float(seconds))
        highs.setOptionValue("mip_abs_gap", float(gap))
        highs.changeColsIntegrality(count, every, np.ones(count, np.uint8))
        highs.setSolution(count, every, np.array(self._start))
        highs.run()
        info, values = highs.getInfo(), np.array(highs.getSolution().col_value)
        return Solution(
            values.round().astype(np.int64) if info.primal_solution_status == 2 else None,
            info.mip_dual_bound,
            highs.getModelStatus().name in ("kOptimal", "kInfeasible"),
        )
