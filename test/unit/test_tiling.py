from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_support import run_kernel
from mlir import ir

from hlokit.dialects.traversal import walk
from hlokit.lowering.arithmetic import ceil_div
from hlokit.lowering.emitters.tiling import IndexingOrder, MappingScheme


@st.composite
def schemes(draw):
    order = draw(st.sampled_from(IndexingOrder))
    vector = 1 if order is IndexingOrder.STRIDED else draw(st.sampled_from([1, 2, 4]))
    threads_y, threads_x, steps = draw(st.integers(1, 4)), draw(st.integers(1, 8)), draw(st.integers(1, 5))
    return MappingScheme(draw(st.integers(1, 9)), threads_x * steps * vector, threads_y, threads_x, vector, order)


def visits(scheme, thread):
    rows = [y for step in range(scheme.tile_y) if (y := scheme.y(thread, step)) < scheme.tile_y]
    xs = [scheme.x(thread, step) + place for step in range(scheme.steps_x) for place in range(scheme.vector)]
    return [(y, x) for y in rows for x in xs]


@given(schemes())
def test_a_scheme_maps_each_element_to_exactly_one_thread(scheme):
    counts = Counter(each for thread in range(scheme.threads) for each in visits(scheme, thread))
    assert counts == {(y, x): 1 for y in range(scheme.tile_y) for x in range(scheme.tile_x)}


@pytest.mark.parametrize(
    ("order", "vector", "expected"),
    [
        (IndexingOrder.STRIDED, 1, [1, 5, 9, 13]),
        (IndexingOrder.LINEAR, 1, [4, 5, 6, 7]),
        (IndexingOrder.LINEAR, 2, [4, 5, 6, 7]),
        (IndexingOrder.STRIDED_LINEAR, 2, [2, 3, 10, 11]),
    ],
)
def test_what_the_second_of_four_threads_visits(order, vector, expected):
    assert [x for _, x in visits(MappingScheme(1, 16, 1, 4, vector, order), 1)] == expected


@settings(max_examples=60)
@given(schemes(), st.integers(1, 20), st.integers(1, 200), st.integers(1, 4))
def test_the_emitted_kernel_visits_each_element_once_in_the_thread_that_the_scheme_names(scheme, height, width, unroll):
    across = ceil_div(width, scheme.tile_x)

    def build(kernel, buffer):
        top, left = kernel.block // across * scheme.tile_y, kernel.block % across * scheme.tile_x
        for y, x in scheme.elements(kernel, height - top, width - left, unroll):
            address = (top + y) * width + left + x
            buffer.store(address, buffer.load(address) + kernel.value(kernel.thread + 1000))

    owners = np.zeros((scheme.tile_y, scheme.tile_x), np.int32)
    for thread in range(scheme.threads):
        for place in visits(scheme, thread):
            owners[place] = thread + 1000
    down = ceil_div(height, scheme.tile_y)
    got = run_kernel(build, height * width, down * across, scheme.threads).reshape(height, width)
    np.testing.assert_array_equal(got, np.tile(owners, (down, across))[:height, :width])


@pytest.mark.parametrize(("width", "has_guards"), [(128, False), (100, True)])
def test_x_has_guards_only_if_the_tile_does_not_fit_and_y_is_a_counted_loop(width, has_guards):
    scheme, names = MappingScheme(32, 64, 4, 8, 4), Counter()

    def build(kernel, buffer):
        left = kernel.block * 64
        for y, x in scheme.elements(kernel, width=width - left):
            buffer.store(y * width + left + x, kernel.value(1))
        names.update(op.operation.name for op in walk(ir.InsertionPoint.current.block.owner))

    assert (run_kernel(build, 32 * width, 2, scheme.threads) == 1).all()
    assert names["scf.for"] == 1
    assert bool(names["scf.if"]) == has_guards


def test_a_scheme_that_does_not_cover_its_tile_is_refused():
    with pytest.raises(ValueError, match="do not divide"):
        MappingScheme(1, 10, 1, 4)
