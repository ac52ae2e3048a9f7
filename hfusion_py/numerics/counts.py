"""Rounding of sizes and counts, exact at any magnitude."""


def ceil_div(number: int, divisor: int) -> int:
    return -(-number // divisor)


def round_up(number: int, unit: int) -> int:
    return ceil_div(number, unit) * unit
