"""Operations that take a column or a single number. NumPy's own cost a microsecond even on one number.

A column that is passed in is overwritten.
"""

import numpy as np

from scheduler.state.table import Numbers


def rounded_down(values: Numbers) -> Numbers:
    return np.floor(values, values) if type(values) is np.ndarray else values // 1


def magnitude(values: Numbers) -> Numbers:
    return np.abs(values, values) if type(values) is np.ndarray else abs(values)


def at_least(values: Numbers, bound: float) -> Numbers:
    if type(values) is not np.ndarray:
        return values if values >= bound else bound
    return np.maximum(values, bound, out=values)


def at_most(values: Numbers, bound: float) -> Numbers:
    if type(values) is not np.ndarray:
        return values if values <= bound else bound
    return np.minimum(values, bound, out=values)
