"""Integer helpers."""


def ceil_div(x: int, y: int) -> int:
    """The quotient, rounded up."""
    return -(-x // y)


def align(x: int, y: int) -> int:
    """The least multiple of `y` that is not below `x`."""
    return x + -x % y


def is_power_of_two(x: int) -> bool:
    return x > 0 and x.bit_count() == 1
