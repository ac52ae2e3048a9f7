"""The size algebra, against Python's integers."""

from math import prod

from hypothesis import given
from hypothesis import strategies as st

from hfusion_py.analysis.sizes import (
    Atom,
    Polynomial,
    divide,
    is_nonnegative,
    split_multiple,
    substitute,
)

ATOMS = [Atom(None, 0, number, True, name=name) for number, name in enumerate("abc")]
A, B, C = map(Polynomial.of, ATOMS)

terms = st.lists(st.tuples(st.integers(-6, 6), st.lists(st.integers(0, 2), max_size=2)), max_size=3)
points = st.lists(st.integers(0, 9), min_size=3, max_size=3)


def total(listed, values=(A, B, C)):
    return sum(factor * prod(values[n] for n in atoms) for factor, atoms in listed)


def at(size, point):
    return substitute(size, dict(zip(ATOMS, point, strict=True)))


@given(terms, terms, points)
def test_arithmetic_is_that_of_the_integers(left, right, point):
    x, y = total(left, point), total(right, point)
    p, q = total(left), total(right)
    assert [at(size, point) for size in (p + q, p - q, p * q)] == [x + y, x - y, x * y]
    assert not is_nonnegative(p) or x >= 0


@given(terms, terms)
def test_division_undoes_multiplication_and_is_never_wrong(left, right):
    p, q = total(left), total(right)
    if p != 0 and q != 0:
        assert divide(p * q, q) == p
        assert divide(p, q) is None or divide(p, q) * q == p
        quotient, rest = split_multiple(p, q)
        assert quotient * q + rest == p


def test_equal_sizes_compare_equal_however_they_are_written():
    assert (A + B) * (A - B) == A * A - B * B
    assert (A + 3) - A == 3 and type(A * 0) is int
    assert divide(2 * A + 1, 2) is None and divide(A * B, C) is None
    assert repr(2 * A * B - 3) == "2*a*b-3"
