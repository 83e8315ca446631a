import math

import numpy as np
from arrays import INDEX_TYPES, SIZES, draw_ids, draw_size
from builder import kind, scalar
from jax import lax
from known import Known, is_inexact, require


def some_axes(b, x):
    return tuple(axis for axis in range(x.rank) if b.chance(0.4)) or (b.rng.randrange(x.rank),)


def ids(b, shape, size, dtype=None):
    """Indices for a dimension of some size: given, or computed from an earlier value."""
    dtype = dtype or np.dtype(b.rng.choice(INDEX_TYPES))
    if b.chance(0.7):
        b.require_room(shape)
        return b.input(draw_ids(b.rng, shape, size, dtype))
    limit = np.array(min(size + 1, np.iinfo(dtype).max), dtype)
    return b.emit(lambda x: lax.rem(x, limit), b.like(shape, dtype, is_exact=True))


@kind(8)
def transpose(b):
    x = b.pick(rank=2)
    order = b.rng.sample(range(x.rank), x.rank)
    require(order != sorted(order))
    b.emit(lambda x: lax.transpose(x, order), x)


@kind(5)
def reshape(b):
    x, shape = b.pick(), []
    for _ in range(b.rng.randint(0, 3)):
        shape.append(b.rng.choice([n for n in [*SIZES, *x.shape] if n and x.size // math.prod(shape) % n == 0]))
    shape.insert(b.rng.randint(0, len(shape)), x.size // math.prod(shape))
    require(tuple(shape) != x.shape)
    b.emit(lambda x: lax.reshape(x, shape), x)


def _part_of(b, size):
    return b.rng.choice([size, size, max(size - 1, min(size, 1)), min(size, 1), min(size, draw_size(b.rng, size))])


@kind(5)
def slice_(b, x=None):
    x = x or b.pick(rank=1)
    sizes = [_part_of(b, size) for size in x.shape]
    starts = [b.rng.randint(0, whole - size) for whole, size in zip(x.shape, sizes, strict=True)]
    limits, strides = np.add(starts, sizes).tolist(), [b.rng.choice([1, 1, 1, 1, 2, 3]) for _ in sizes]
    return b.emit(lambda x: lax.slice(x, starts, limits, strides), x)


@kind(3)
def reverse(b, x=None):
    x = x or b.pick(rank=1)
    axes = some_axes(b, x)
    return b.emit(lambda x: lax.rev(x, axes), x)


@kind(3)
def pad(b):
    x = b.pick(rank=1)
    edges = [(*b.rng.choices([0, 0, 0, 1, 2, 5, -1, -3], k=2), b.rng.choice([0, 0, 0, 0, 1, 2])) for _ in x.shape]
    b.emit(lambda x, filler: lax.pad(x, filler, edges), x, b.like((), x.dtype))


@kind(4)
def concatenate(b):
    x = b.pick(rank=1)
    axis, pieces = b.rng.randrange(x.rank), [x]
    for _ in range(b.rng.choice([1, 1, 2, 3])):
        size = x.shape[axis] if b.chance(0.6) else draw_size(b.rng, 33)
        pieces.append(b.like((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype))
    b.emit(lambda *pieces: lax.concatenate(pieces, axis), *b.rng.sample(pieces, len(pieces)))


@kind(2)
def refilled(b, x=None):
    """A part of an array, padded or joined to the rest again. The shape stays, so it fuses with what made the array."""
    x = x or b.pick(rank=1)
    axis = b.rng.randrange(x.rank)
    require((size := x.shape[axis]) > 1)
    cut, pads, swaps = b.rng.choice([1, 1, size // 2, size - 1]), b.chance(0.5), b.chance(0.3)

    def refill(x):
        part, rest = lax.slice_in_dim(x, 0, cut, axis=axis), lax.slice_in_dim(x, cut, size, axis=axis)
        if pads:
            return lax.pad(part, scalar(0, x), [(0, (size - cut) * (each == axis), 0) for each in range(x.ndim)])
        return lax.concatenate([rest, part] if swaps else [part, lax.rev(rest, [axis])], axis)

    return b.emit(refill, x)


@kind(4)
def broadcast(b):
    x = b.pick()
    require(x.rank < 5)
    place, size = b.rng.randint(0, x.rank), draw_size(b.rng, b.most_elements // max(x.size, 1))
    shape, dims = (*x.shape[:place], size, *x.shape[place:]), [d + (d >= place) for d in range(x.rank)]
    b.emit(lambda x: lax.broadcast_in_dim(x, shape, dims), x)


@kind(2)
def iota(b):
    x = b.pick(lambda dtype: dtype != np.bool_, rank=1)
    axis = b.rng.randrange(x.rank)
    known = Known(x.shape[axis]).converted_to(x.dtype) if is_inexact(x.dtype) else None
    b.emit(lambda: lax.broadcasted_iota(x.dtype, x.shape, axis), known=known)


def _starts(b, x):
    dtype = np.dtype(b.rng.choice(INDEX_TYPES))
    choices = [ids(b, (), b.rng.choice(x.shape), dtype) for _ in range(min(x.rank, 2))]
    return [b.rng.choice(choices) for _ in x.shape]


@kind(3)
def dynamic_slice(b, x=None):
    x = x or b.pick(rank=1)
    sizes = [_part_of(b, size) for size in x.shape]
    return b.emit(
        lambda x, *at: lax.dynamic_slice(x, at, sizes, allow_negative_indices=False),
        x,
        *_starts(b, x),
        indices=range(1, 9),
    )


@kind(4)
def dynamic_update_slice(b):
    """The update is often a part of the same array, which an update in place would overwrite."""
    x = b.pick(rank=1)
    if b.chance(0.5):
        update = b.rng.choice([slice_, dynamic_slice, reverse])(b, x)
    else:
        update = b.like([_part_of(b, size) for size in x.shape], x.dtype)

    def updated(x, update, *starts):
        return lax.dynamic_update_slice(x, update, starts, allow_negative_indices=False)

    if update.size and not update.known.error and b.chance(0.25):  # The update says where it goes.
        first = b.emit(lambda update: update.ravel()[-1], update)
        starts = [b.emit(lambda start: start & 3, b.convert(first, np.dtype(np.int32)))] * x.rank
    else:
        starts = _starts(b, x)
    b.emit(updated, x, update, *starts, indices=range(2, 9))


@kind(1)
def barrier(b):
    operands = [b.pick() for _ in range(b.rng.randint(1, 2))]
    b.emit(lambda *arrays: lax.optimization_barrier(arrays), *operands, known=[each.known for each in operands])
