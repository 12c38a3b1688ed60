"""Linear programs, solved by HiGHS."""

import numpy as np

from scheduler.state.table import Floats, Ints

INFINITY = np.inf


class Program:
    """Minimises cost over variables from 0 up. After a change it starts from its last answer."""

    def __init__(self, row_lower: Floats, row_upper: Floats) -> None:
        import highspy  # slow to import, and most runs buy nothing

        self._highs = highs = highspy.Highs()  # type: ignore[no-untyped-call]
        # One thread, always: a process that has solved with more hangs after a fork.
        for option, value in (("output_flag", False), ("threads", 1), ("presolve", "off")):
            highs.setOptionValue(option, value)
        no_entries = np.zeros(0, np.int32)
        highs.addRows(len(row_lower), row_lower, row_upper, 0, no_entries, no_entries, np.zeros(0))

    def add(self, cost: Floats, columns: Ints, rows: Ints, entries: Floats, least: Ints | int = 0) -> None:
        """Add variables. Their entries are given as parallel arrays, with the new columns numbered from 0."""
        order = np.argsort(columns, kind="stable")
        starts = np.searchsorted(columns[order], np.arange(len(cost))).astype(np.int32)
        bounds = np.zeros(len(cost)) + least, np.full(len(cost), INFINITY)
        self._highs.addCols(
            len(cost), cost, *bounds, len(order), starts, rows[order].astype(np.int32), entries[order]
        )

    def add_ceilings(self, upper: Floats, rows: Ints, columns: Ints, entries: Floats) -> None:
        """Add rows, with entries as for `add` and the new rows numbered from 0."""
        order = np.argsort(rows, kind="stable")
        starts = np.searchsorted(rows[order], np.arange(len(upper))).astype(np.int32)
        bounds = np.full(len(upper), -INFINITY), upper
        self._highs.addRows(
            len(upper), *bounds, len(order), starts, columns[order].astype(np.int32), entries[order]
        )

    def add_dense(self, cost: Floats, by_column: Floats) -> None:
        columns, rows = np.nonzero(by_column)
        self.add(cost, columns, rows, by_column[columns, rows])

    def bound(self, variable_upper: Floats, row_upper: Floats) -> None:
        count = len(variable_upper)
        self._highs.changeColsBounds(count, np.arange(count, dtype=np.int32), np.zeros(count), variable_upper)
        for row, upper in enumerate(row_upper.tolist()):
            self._highs.changeRowBounds(row, -INFINITY, upper)

    def solve(self, *, primal: bool = False) -> tuple[Floats, Floats]:
        """The variables, and the rows' duals. Callers check what they build from them, and trust neither."""
        self._highs.setOptionValue("simplex_strategy", 4 if primal else 1)
        self._highs.run()
        solution = self._highs.getSolution()
        return np.nan_to_num(solution.col_value), np.nan_to_num(solution.row_dual)

    def whole_bound(self, most_nodes: int, ceiling: float) -> float:
        """A lower bound on the cost with whole-number variables, given that the ceiling can be reached."""
        highs, count = self._highs, self._highs.getNumCol()
        highs.changeColsIntegrality(count, np.arange(count, dtype=np.int32), np.ones(count, np.uint8))
        highs.setOptionValue("presolve", "on")
        highs.setOptionValue("mip_max_nodes", most_nodes)
        # Only the bound is wanted, and the search for good answers is most of the time.
        highs.setOptionValue("mip_heuristic_effort", 0.0)
        for heuristic in ("rins", "rens", "root_reduced_cost", "feasibility_jump"):
            highs.setOptionValue(f"mip_heuristic_run_{heuristic}", False)
        highs.run()
        bound: float = highs.getInfo().mip_dual_bound
        return min(bound, ceiling) if np.isfinite(bound) else 0.0
