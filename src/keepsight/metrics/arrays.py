"""The type of an array. A comment gives its shape."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
