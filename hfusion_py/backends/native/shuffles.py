"""Rearranges lanes among vectors that are already in registers."""

from collections.abc import Sequence

from hfusion_py.backends.native.ir import Value


def joined(parts: Sequence[Value]) -> Value:
    """Concatenates vectors. The result may have extra lanes at its end."""
    while len(parts) > 1:
        pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
        parts = [low.shuffle(range(2 * low.type.lanes), high) for low, high in pairs]
    return parts[0]


def _blended(sources: Sequence[Value], choices: Sequence[int]) -> Value:
    """Lane i is that of source number `choices[i]`."""
    lanes, result = len(choices), sources[choices[0]]
    for number in sorted(set(choices) - {choices[0]}):
        order = [lane + lanes * (choice == number) for lane, choice in enumerate(choices)]
        result = result.shuffle(order, sources[number])
    return result


def transposed(squares: Sequence[Value]) -> list[Value]:
    """Each n lanes of these n vectors are a square, which is transposed. n is a power of two."""
    side, lanes, half = len(squares), squares[0].type.lanes, len(squares) // 2
    zipped = [n - n % side + n % side // 2 + n % 2 * lanes for n in range(lanes)]
    orders = zipped, [lane + half for lane in zipped]
    for _ in range(half.bit_length()):
        pairs = zip(squares[:half], squares[half:], strict=True)
        squares = [first.shuffle(order, second) for first, second in pairs for order in orders]
    return list(squares)


def _square_side(vectors: Sequence[Value]) -> int:
    """The elements in 128 bits, if they divide the count. AVX2 shuffles slowly across that."""
    type, cpu = vectors[0].type, vectors[0].code.cpu
    side = 128 // type.bits
    pays = len(vectors) > 2 and type.lanes > side and cpu.vector_bits == 256
    return side if pays and len(vectors) % side == 0 else 0


def _pieces(vectors: Sequence[Value], side: int) -> list[Value]:
    starts = range(0, vectors[0].type.lanes, side)
    return [vector.shuffle(range(at, at + side)) for vector in vectors for at in starts]


def split(span: Sequence[Value]) -> list[Value]:
    """From n vectors of adjacent elements to n values, of which value j has every nth from j on."""
    count, lanes = len(span), span[0].type.lanes
    if side := _square_side(span):
        pieces, groups = _pieces(span, side), count // side
        rows = [joined(pieces[first::count]) for first in range(count)]
        return [value for group in range(groups) for value in transposed(rows[group::groups])]
    if count % 2:  # A value's elements then all lie in different lanes.
        places = [range(first, count * lanes, count) for first in range(count)]
        return [
            _blended(span, [n // lanes for n in sorted(own, key=lambda n: n % lanes)]).shuffle(
                [n % lanes for n in own]
            )
            for own in places
        ]
    pairs = list(zip(span[::2], span[1::2], strict=True))
    halves = (split([a.shuffle(range(n, 2 * lanes, 2), b) for a, b in pairs]) for n in (0, 1))
    return [value for pair in zip(*halves, strict=True) for value in pair]


def woven(values: Sequence[Value]) -> list[Value]:
    """The inverse of `split`."""
    count, lanes = len(values), values[0].type.lanes
    if side := _square_side(values):
        squares = [transposed(values[at : at + side]) for at in range(0, count, side)]
        rows = [_pieces([row], side) for across in zip(*squares, strict=True) for row in across]
        pieces, each = [one for across in zip(*rows, strict=True) for one in across], lanes // side
        return [joined(pieces[at : at + each]) for at in range(0, len(pieces), each)]
    if count % 2:
        moved = [
            value.shuffle(sorted(range(lanes), key=lambda n: (first + n * count) % lanes))
            for first, value in enumerate(values)
        ]
        starts = range(0, count * lanes, lanes)
        return [_blended(moved, [n % count for n in range(at, at + lanes)]) for at in starts]
    order = [n // 2 + n % 2 * lanes for n in range(2 * lanes)]
    pairs = zip(woven(values[::2]), woven(values[1::2]), strict=True)
    return [a.shuffle(half, b) for a, b in pairs for half in (order[:lanes], order[lanes:])]
