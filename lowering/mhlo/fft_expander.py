from dataclasses import dataclass
from math import isqrt, pi, prod

import numpy as np
from mlir import ir

from hlokit.dialects import mhlo
from hlokit.dialects.mhlo.tensor import Tensor, concatenate, elementwise, full, iota, stack, where
from hlokit.dialects.shapes import I64, Dims, ElementType, integer_for
from hlokit.dialects.traversal import producer
from hlokit.lowering.emitters.fusion_view import MAX_NESTED_LENGTH
from hlokit.lowering.mhlo.complex_math import Complex
from hlokit.lowering.pass_manager import Rewriter

MAX_DIRECT_PRIME = 64  # Bluestein's algorithm takes six or more stages of twice the size, with 8 terms in each.
MAX_TABLE = 1 << 14  # Roots in a constant, 128 KB in f32. A kernel that needs more computes them.


@dataclass(frozen=True)
class FftExpander(Rewriter, name="fft-expander"):
    """Rewrite each fft as Stockham stages: one for each factor of each length, which becomes one kernel.

    A large prime factor goes through Bluestein's algorithm, so any length takes O(n log n).

    Guarantees: no fft is left.
    """

    def rewrite(self, op: ir.OpView) -> ir.Value | None:
        if not isinstance(op, mhlo.FftOp):
            return None
        if not op.shape.size:
            return mhlo.constant(0, op.shape)
        z, lengths = Complex(Tensor(mhlo.real(op.operand)), Tensor(mhlo.imag(op.operand))), op.fft_length
        *others, last = range(op.shape.rank - len(lengths), op.shape.rank)
        if op.fft_type in ("FFT", "RFFT"):
            z = _transform(z, last).map(lambda part: part.along(last, 0, op.shape.dims[last]))
            for axis in others:
                z = _transform(z, axis)
            return mhlo.complex_(*z.values)
        z = z.conjugate()  # The inverse is the conjugate of the transform of the conjugate.
        for axis in others:
            z = _transform(z, axis)
        z = _transform(_with_mirrored_half(z, lengths[-1]), last).conjugate() * (1 / prod(lengths))
        return z.re.value if op.fft_type == "IRFFT" else mhlo.complex_(*z.values)


def _with_mirrored_half(z: Complex, length: int) -> Complex:
    """The whole spectrum of real rows. The imaginary parts that it cannot have are ignored."""
    dims, last = z.re.dims, len(z.re.dims) - 1
    if dims[last] == length:
        return z
    place = iota(dims, last, integer_for(length))
    z = Complex(z.re, where(place.equals(0) | (place * 2).equals(length), 0, z.im))
    mirrored = z.map(lambda part: Tensor(mhlo.reverse(part.along(last, 1, length - dims[last] + 1).value, [last])))
    return Complex(concatenate([z.re, mirrored.re], last), concatenate([z.im, -mirrored.im], last))


def _radix(length: int) -> int:
    """The largest factor whose sums are unrolled, or else the smallest prime one."""
    candidates = (*range(MAX_NESTED_LENGTH, 1, -1), *range(MAX_NESTED_LENGTH + 1, isqrt(length) + 1), length)
    return next(factor for factor in candidates if length % factor == 0)


def _transform(z: Complex, axis: int) -> Complex:
    """Each stage splits the transforms that are left into shorter ones, and moves the new digit to the batch."""
    dims, element = z.re.dims, z.re.element
    outer, length, inner = prod(dims[:axis]), dims[axis], prod(dims[axis + 1 :])
    while length > 1:
        radix = _radix(length)
        rest = length // radix
        if radix <= MAX_DIRECT_PRIME and _is_computed(z):
            z = _stored(z)
        z = _butterflies(_reshaped(z, (outer, radix, rest, inner)))
        if rest > 1:
            z *= _reshaped(_root_table(rest, radix, length, element), (rest, radix, 1))
        length, inner = rest, radix * inner
    return _reshaped(z, dims)


def _reshaped(z: Complex, dims: Dims) -> Complex:
    return z.map(lambda part: part.reshape(dims))


def _is_computed(z: Complex) -> bool:
    """If not, it is the operand of the fft, and fusion can judge whether to store that."""
    return not isinstance(producer(z.re.value), mhlo.real.op)


def _stored(z: Complex) -> Complex:
    """As one array, so that one kernel makes both parts, and behind a barrier, so that the next does not redo it."""
    pairs = stack([z.re, z.im]).value
    return Complex.from_pairs(Tensor(mhlo.OptimizationBarrierOp.create([pairs], [pairs.type]).result))


def _butterflies(z: Complex) -> Complex:
    """From [outer, radix, rest, inner] to [outer, rest, radix, inner], transformed along the radix."""
    (outer, radix, rest, inner), element = z.re.dims, z.re.element
    if radix > MAX_DIRECT_PRIME:
        return _bluestein(z).map(lambda part: part.transpose((0, 2, 1, 3)))
    dims = outer, rest, radix, inner, radix
    matrix = _root_table(radix, radix, radix, element).map(lambda part: part.broadcast(dims, (2, 4)))
    terms = z.map(lambda part: part.broadcast(dims, (0, 4, 1, 3))) * matrix
    zeros = [full((), 0, element).value] * 2
    sums = mhlo.reduce(terms.values, zeros, [4], lambda a, b, c, d: [mhlo.add(a, c), mhlo.add(b, d)])
    return Complex(*map(Tensor, sums))


def _bluestein(z: Complex) -> Complex:
    """Along dimension 1 of 4. As jk = (j^2 + k^2 - (k - j)^2) / 2, it is a convolution, which may be padded."""
    length, element = z.re.dims[1], z.re.element
    padded = min(odd << ((2 * length - 2) // odd).bit_length() for odd in (1, 3, 5, 7))
    if padded <= MAX_TABLE:
        lags = np.minimum(np.arange(padded), padded - np.arange(padded))
        roots = np.where(lags < length, _host_roots(lags * lags, 2 * length), 0)
        chirp, spectrum = _constant(roots[:length], element), _constant(np.fft.fft(roots.conj()), element)
    else:
        lag = iota([padded], 0, I64).minimum(padded - iota([padded], 0, I64))
        wrapped = _stored(
            _roots(lag * lag % (2 * length), 2 * length, element).map(lambda x: where(lag < length, x, 0))
        )
        chirp, spectrum = wrapped.map(lambda part: part.along(0, 0, length)), _transform(wrapped.conjugate(), 0)
    chirp, spectrum = _reshaped(chirp, (length, 1, 1)), _reshaped(spectrum * (1 / padded), (padded, 1, 1))
    z = _transform((z * chirp).map(lambda part: part.padded(1, 0, padded - length)), 1)
    z = _transform((z * spectrum).conjugate(), 1).conjugate()
    return z.map(lambda part: part.along(1, 0, length)) * chirp


def _constant(values: np.ndarray, element: ElementType) -> Complex:
    return Complex(full(values.shape, values.real, element), full(values.shape, values.imag, element))


def _root_table(rows: int, columns: int, order: int, element: ElementType) -> Complex:
    """e^(-2 pi i row column / order). One that is too large for a constant has products below the order."""
    if rows * columns <= MAX_TABLE:
        return _constant(_host_roots(np.outer(np.arange(rows), np.arange(columns)), order), element)
    counter = integer_for(8 * order)
    return _roots(iota((rows, columns), 0, counter) * iota((rows, columns), 1, counter), order, element)


def _host_roots(powers: np.ndarray, order: int) -> np.ndarray:
    """e^(-2 pi i powers / order). Whole quarter turns come off in integers, which leaves a small, exact angle."""
    quarters = (4 * powers + order // 2) // order
    return np.array([1, -1j, -1, 1j])[quarters % 4] * np.exp(-0.5j * pi / order * (4 * powers - quarters * order))


def _roots(powers: Tensor, order: int, element: ElementType) -> Complex:
    """The same, at run time."""
    quarters = (4 * powers + order // 2) / order
    angle = (4 * powers - quarters * order).to(element) * (-0.5 * pi / order)
    root = Complex(elementwise(mhlo.cosine, angle), elementwise(mhlo.sine, angle))
    root = root.unless((quarters & 1).equals(1), root.over_i())
    return root.unless((quarters & 2).equals(2), -root)
