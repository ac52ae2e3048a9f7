"""The bitonic sorting network, for native top-k and for the sorts of Triton kernels.

Each step is a mask: lane `i` meets lane `i ^ mask`, and the lower lane takes the lesser key. All
comparators point the same way, so a row of any length sorts as if it were padded with infinity.
"""


def merge_steps(count: int) -> list[int]:
    """Sorts `count` keys, a power of two, that rise and then fall."""
    return [1 << bit for bit in reversed(range(count.bit_length() - 1))]


def sort_steps(count: int) -> list[int]:
    """Sorts any `count` keys. Two sorted runs merge by comparing one with the other's mirror."""
    runs = (1 << bit for bit in range((count - 1).bit_length()))
    return [mask for run in runs for mask in (2 * run - 1, *merge_steps(run))]
