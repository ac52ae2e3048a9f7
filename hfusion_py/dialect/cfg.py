"""The control-flow graph of a region with several blocks: their order, and dominance."""

from collections.abc import Sequence

from xdsl.ir import Block, Region


def successors(block: Block) -> Sequence[Block]:
    return block.last_op.successors if block.last_op else ()


def reverse_postorder(region: Region) -> list[Block]:
    """The reachable blocks. Only a branch that closes a loop goes backward in this order."""
    entry = region.blocks[0]
    finished, seen, path = [], {entry}, [(entry, list(successors(entry)))]
    while path:
        unvisited = path[-1][1]
        if not unvisited:
            finished.append(path.pop()[0])
        elif (target := unvisited.pop()) not in seen:
            seen.add(target)
            path.append((target, list(successors(target))))
    return finished[::-1]


def dominator_tree(region: Region) -> dict[Block, list[Block]]:
    """Each reachable block, with the blocks that it immediately dominates.

    This is Cooper, Harvey and Kennedy's algorithm. xDSL's keeps a set of blocks for each block.
    """
    order = reverse_postorder(region)
    number = {block: n for n, block in enumerate(order)}
    parent = {0: 0}
    changed = True
    while changed:
        changed = False
        for source, target in ((number[b], number[t]) for b in order for t in successors(b)):
            a, b = source, parent.get(target, source)
            while a != b:
                a, b = (parent[a], b) if a > b else (a, parent[b])
            changed |= parent.get(target) != a
            parent[target] = a
    children: dict[Block, list[Block]] = {block: [] for block in order}
    for n, block in enumerate(order[1:], 1):
        children[order[parent[n]]].append(block)
    return children
