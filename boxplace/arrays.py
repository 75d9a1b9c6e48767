"""Names for the kinds of array in use."""

from typing import Any

from numpy.typing import NDArray

Floats = NDArray[Any]
Ints = NDArray[Any]
Mask = NDArray[Any]  # bool
Pixels = NDArray[Any]  # uint8, rows x columns (x RGB)
