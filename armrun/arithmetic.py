"""Whole-number helpers for sizes and tiles."""


def ceil_divide(count: int, part: int) -> int:
    return -(-count // part)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
