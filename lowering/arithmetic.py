"""Rounding, for sizes known at compile time."""


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def floor_power_of_two(value: int) -> int:
    """The largest power of two that is at most `value`, and at least 1."""
    return 1 << max(value, 1).bit_length() - 1


def ceil_power_of_two(value: int) -> int:
    return 1 << max(value - 1, 0).bit_length()
