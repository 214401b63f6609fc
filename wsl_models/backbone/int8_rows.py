"""The passes before and after an int8 product. Each finishes a row while it is in the cache; torch would need several.

N tokens, I inputs, O outputs.
"""

import math

import numba
import numpy as np
from numpy.typing import NDArray

LEVELS, ZERO = 127, 128
"""A token's largest value is this many levels from the byte that stands for 0."""
REACH, DEGREE = 4.0, 15
"""Of the polynomial that stands in for GELU's error function, which it follows to within a level's rounding."""
_CURVE = np.polynomial.Chebyshev.interpolate(np.vectorize(lambda x: math.erf(x / 2**0.5) / 2), DEGREE, (-REACH, REACH))
_TERMS = tuple(_CURVE.convert(kind=np.polynomial.Polynomial).coef[1::2][::-1].astype(np.float32))
Floats = NDArray[np.float32]
compiled = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


@compiled
def to_levels(inputs_NI: Floats, levels_NI: NDArray[np.uint8], steps_N: Floats) -> None:
    bits_NI, peak_bits_N = inputs_NI.view(np.int32), steps_N.view(np.int32)
    for n in range(len(inputs_NI)):
        peak = np.int32(0)
        for i in range(inputs_NI.shape[1]):  # Magnitudes are in the order of their bits, which are quicker to compare.
            peak = max(peak, np.int32(bits_NI[n, i] & 0x7FFFFFFF))
        peak_bits_N[n] = peak
        steps_N[n] = max(steps_N[n], np.float32(1e-20)) / np.float32(LEVELS)
        scale = np.float32(1) / steps_N[n]
        for i in range(inputs_NI.shape[1]):
            levels_NI[n, i] = np.int32(inputs_NI[n, i] * scale + np.float32(ZERO + 0.5))


@compiled
def finish(outputs_NO: Floats, steps_N: Floats, bias_O: Floats, gelu: bool) -> None:
    """In place."""
    reach = np.float32(REACH)
    for n in range(len(outputs_NO)):
        row_O, step = outputs_NO[n], steps_N[n]
        for o in range(len(row_O)):
            row_O[o] = row_O[o] * step + bias_O[o]
        for o in range(len(row_O) if gelu else 0):
            x, odd = min(max(row_O[o], -reach), reach), np.float32(0)
            for term in _TERMS:
                odd = odd * (x * x) + term
            row_O[o] = max(row_O[o], -reach) * (np.float32(0.5) + odd * x)
