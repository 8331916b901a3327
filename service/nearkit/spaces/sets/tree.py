"""The finder for two large sets: Algorithm 1 of Zhao's paper on approximate Hausdorff distances, repaired.

Each source point searches a tree over the targets for a (1 + ε)-nearest one, and claims it. The paper takes
the claims for the way back, which leaves an unclaimed point at infinity. Here a claim is only an upper
bound: a point whose claim is not `enough` gets a search of its own.

A node is split when a search first enters it, so sets that are far apart cost a few passes, not a build.
Short vectors make a k-d tree. Other points make a vantage-point tree, which is the same tree over a single
coordinate: the distance to the parent's vantage point.
"""

import numpy as np

from nearkit.kernels.jit import callback, helper, inlined, strict
from nearkit.kernels.native import array_at
from nearkit.spaces.probe import ROUNDING, halted, reach, report
from nearkit.spaces.sets.lanes import multiply_add
from nearkit.spaces.sets.pair import DOT, Pair, Side, aim_point, clear_claims, measure_point, put

FIRST, LAST, CHILD, VANTAGE = range(4)  # a node's links; its two children are side by side
_UNSPLIT, _LEAF = 0, -1
_BOX_LEAF, _BALL_LEAF = 32, 8
DEPTH = 128  # the stack's size; a search that would go deeper scans the node instead
_RUN = 256  # source points taken in a row


def most_nodes(points: int) -> int:
    return points // 2 + 3


_most_nodes = inlined(most_nodes)


@inlined
def _scattered(seed: int, count: int) -> int:
    return (seed * 2654435761 >> 7) % count


@inlined
def _add_node(side: Side, first: int, last: int, dim: int) -> None:
    links = array_at(side.links + 16 * side.nodes, 4, np.int32)
    links[FIRST], links[LAST], links[CHILD] = first, last, _UNSPLIT
    box = array_at(side.boxes + 16 * dim * side.nodes, (2, dim), np.float64)
    rows = array_at(side.rows + 8 * dim * first, (last - first, dim), np.float64)
    for d in range(dim):
        box[0, d], box[1, d] = np.inf, -np.inf
    for start in range(0, len(rows), 512):  # pieces that stay in the cache from one axis to the next
        piece = rows[start : start + 512]
        for d in range(dim):
            low, high = box[0, d], box[1, d]
            for i in range(len(piece)):
                low, high = min(low, piece[i, d]), max(high, piece[i, d])
            box[0, d], box[1, d] = low, high
    side.nodes += 1


@helper
def _plant(pair: Pair, side: Side, dim: int) -> None:
    ids = array_at(side.ids, side.count, np.int32)
    for i in range(len(ids)):
        ids[i] = i
    if pair.short:
        rows = array_at(side.rows, side.count * dim, np.float64)
        coordinates = array_at(side.coordinates, len(rows), np.float64)
        for i in range(len(rows)):
            rows[i] = coordinates[i]
    _add_node(side, 0, side.count, dim)


@inlined
def _median(a: float, b: float, c: float) -> float:
    return max(min(a, b), min(max(a, b), c))


@inlined
def _partition(rows: np.ndarray, ids: np.ndarray, axis: int, seed: int) -> int:
    """Move about the lower half along the axis to the front, and say how many that is; never none or all."""
    n = len(rows)
    a = b = c = 0.0
    for i in range(seed, seed + 9, 3):
        x, y, z = _scattered(i, n), _scattered(i + 1, n), _scattered(i + 2, n)
        a, b, c = b, c, _median(rows[x, axis], rows[y, axis], rows[z, axis])
    pivot, front = _median(a, b, c), np.uint64(0)
    for i in range(n):  # every row is swapped, because a branch here would be a coin toss
        key = rows[i, axis]
        for d in range(rows.shape[1]):
            rows[i, d], rows[front, d] = rows[front, d], rows[i, d]
        ids[i], ids[front] = ids[front], ids[i]
        front += np.uint64((key < pivot) | ((key == pivot) & (i & 1)))
    return np.int64(front) if 0 < front < n else n // 2  # type: ignore[return-value]


@inlined
def _split_in(pair: Pair, side: Side, node: int, dim: int) -> None:
    links = array_at(side.links + 16 * node, 4, np.int32)
    first, last = np.int64(links[FIRST]), np.int64(links[LAST])
    rows = array_at(side.rows + 8 * dim * first, (last - first, dim), np.float64)
    ids = array_at(side.ids + 4 * first, last - first, np.int32)
    axis, extent = 0, 0.0
    if pair.short:
        box = array_at(side.boxes + 16 * dim * node, (2, dim), np.float64)
        for d in range(dim):
            if box[1, d] - box[0, d] > extent:
                axis, extent = d, box[1, d] - box[0, d]
    else:
        links[VANTAGE] = ids[_scattered(node + 1, len(ids))]
        aim_point(pair, side, links[VANTAGE])
        for i in range(len(ids)):
            if halted(pair.point):
                break
            rows[i, 0] = measure_point(pair, side, ids[i], np.inf)
            extent = max(extent, rows[i, 0])
    if extent == 0:  # copies of one point
        links[LAST], links[CHILD] = first + 1, _LEAF
        return
    middle = first + _partition(rows, ids, axis, 9 * node)
    links[CHILD] = side.nodes
    _add_node(side, first, middle, dim)
    _add_node(side, middle, last, dim)


@helper
def _split(pair: Pair, side: Side, node: int, dim: int) -> None:
    if dim == 3:  # the commonest large sets are point clouds, and a constant unrolls the loops
        _split_in(pair, side, node, 3)
    else:
        _split_in(pair, side, node, dim)


@strict
def _between(product: bool, ours: int, theirs: int, dim: int) -> float:
    """The squared distance or the negated product of the coordinates at two addresses."""
    a, b, total = array_at(ours, dim, np.float64), array_at(theirs, dim, np.float64), 0.0
    for d in range(dim):
        gap = a[d] - b[d]
        total = multiply_add(-a[d], b[d], total) if product else multiply_add(gap, gap, total)
    return total


@strict
def _to_box(product: bool, point: int, corners: int, dim: int) -> float:
    """The least `_between` for any point in a box. It rounds the same way, so it needs no margin."""
    a, box, total = array_at(point, dim, np.float64), array_at(corners, (2, dim), np.float64), 0.0
    for d in range(dim):
        if product:
            total = multiply_add(-a[d], box[1, d] if a[d] > 0 else box[0, d], total)
        else:
            gap = a[d] - min(max(a[d], box[0, d]), box[1, d])
            total = multiply_add(gap, gap, total)
    return total


@inlined
def _to_shell(pair: Pair, distance: float, radii: int) -> float:
    shell = array_at(radii, 2, np.float64)
    margin = 2 * ROUNDING * (distance + shell[1]) + 3 * pair.slack
    return max(shell[0] - distance, distance - shell[1]) - margin


@helper
def _relaxed(pair: Pair, best: float, squared: bool) -> float:
    """With ε, a node whose bound reaches this can't hold a point that is near enough to matter."""
    inner = np.sqrt(best) if squared else best
    horizon = reach(pair.point, report(pair.point, inner) / (1 + pair.epsilon))
    return min(best, horizon * horizon if squared else horizon)


@inlined
def _search(
    pair: Pair, source: Side, i: int, target: Side, best: float, enough: float, short: bool, dim: int
) -> float:
    """Improve on the upper bound `best` for source i, and claim the target that does."""
    product = pair.form == DOT
    squared, point, match = short and not product, source.coordinates + 8 * dim * i, -1
    if squared:
        best, enough = best * best, enough * abs(enough)
    if short:
        distance = _between(product, point, target.coordinates + 8 * dim * pair.resume, dim)
    else:
        aim_point(pair, source, i)
        distance = measure_point(pair, target, pair.resume, best)
    if distance < best:
        best, match = distance, pair.resume
    links = array_at(target.links, (_most_nodes(target.count), 4), np.int32)
    ids = array_at(target.ids, target.count, np.int32)
    waiting, bounds = (
        array_at(pair.stack, DEPTH, np.int64),
        array_at(pair.stack + 8 * DEPTH, DEPTH, np.float64),
    )
    waiting[0], bounds[0], depth = 0, -np.inf, 1
    horizon = best
    while depth and best > enough and not halted(pair.point):
        depth -= 1
        if bounds[depth] >= horizon:
            continue
        node = waiting[depth]
        size = links[node, LAST] - links[node, FIRST]
        splits = size > (_BOX_LEAF if short else _BALL_LEAF) and target.nodes + 2 <= len(links)
        if links[node, CHILD] == _UNSPLIT and splits:
            _split(pair, target, node, dim)
            if not short:
                aim_point(pair, source, i)
        child = np.int64(links[node, CHILD])
        if child > 0 and depth + 2 <= DEPTH:
            box = target.boxes + 16 * dim * child
            if short:
                left, right = _to_box(product, point, box, dim), _to_box(product, point, box + 16 * dim, dim)
            else:
                distance = measure_point(pair, target, links[node, VANTAGE], np.inf)
                left, right = _to_shell(pair, distance, box), _to_shell(pair, distance, box + 16)
                if distance < best:
                    best, match, horizon = distance, links[node, VANTAGE], min(horizon, distance)
            waiting[depth], bounds[depth] = child + (left <= right), max(left, right)
            waiting[depth + 1], bounds[depth + 1] = child + (left > right), min(left, right)
            depth += 2
            continue
        at = -1
        for j in range(links[node, FIRST], links[node, LAST]):
            if short:
                distance = _between(product, point, target.rows + 8 * dim * j, dim)
            else:
                distance = measure_point(pair, target, ids[j], best)
            at, best = j if distance < best else at, min(best, distance)
        match = ids[at] if at >= 0 else match
        horizon = _relaxed(pair, best, squared) if pair.epsilon and best > enough else best
    best = np.sqrt(best) if squared else best
    if match >= 0:
        pair.resume = match
        claimed = array_at(target.claimed, target.count, np.float64)
        claimed[match] = min(claimed[match], best)
    return best


@callback
def find_in_tree(pair: Pair, source: Side, target: Side, first: int, enough: float) -> int:
    clear_claims(pair, target, first)
    # Runs are taken out of order: a sorted set would otherwise raise the maximum at every point.
    runs, last = source.count // _RUN, min(first + _RUN, source.count)
    start = first // _RUN * 1_000_003 % runs * _RUN if first < runs * _RUN else first
    ids = array_at(source.ids, source.count, np.int32)
    claimed = array_at(source.claimed, source.count, np.float64)
    for step in range(last - first):
        i = ids[start + step] if source.nodes else start + step  # in its tree's order, neighbors are together
        best = claimed[i] if pair.returning else np.inf
        if best > enough:
            if not target.nodes:
                _plant(pair, target, pair.dim if pair.short else 1)
            if not pair.short:
                best = _search(pair, source, i, target, best, enough, False, 1)
            elif pair.dim == 3:
                best = _search(pair, source, i, target, best, enough, True, 3)
            else:
                best = _search(pair, source, i, target, best, enough, True, pair.dim)
        put(source, first + step, i, best)
    return last
