"""The CUDA device: on a fake driver everywhere, and on the GPU too if there is one."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cuda.bindings import driver
from cuda_support import (
    borrowed,
    calls_during,
    compiled,
    is_fake,
    load,
    nested,
    nested_case,
    powers,
    powers_case,
    put,
    warm_up,
)
from fake_cuda import FakeCublas, FakeDriver
from jax import lax
from mlir import ir
from support import DEVICE, FULL, TINY, assert_same, small_integers, stablehlo

import hlokit
from hlokit.dialects.reader import read_module
from hlokit.dialects.traversal import walk
from hlokit.lowering import pipeline
from hlokit.lowering.thunk_builder import TRIP_COUNT
from hlokit.runtime import graph, graph_cache
from hlokit.runtime.cuda import CudaDevice
from hlokit.runtime.device import get_device
from hlokit.runtime.graph_cache import USES_BEFORE_GRAPH
from hlokit.runtime.thunks import CopyThunk, GemmThunk, KernelThunk, MemsetThunk, walk_thunks

# Otherwise a graph that the driver refuses would go unnoticed, as would an error in a finalizer.
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::pytest.PytestUnraisableExceptionWarning")
MIB = 1 << 20


def check_calls(device, executable, reference, cases):
    """Each case in turn at the same addresses, first step by step and then as a graph; and then at new addresses."""
    arguments, wanted = [put(device, each) for each in cases[0]], [jax.tree.leaves(reference(*each)) for each in cases]

    def check(number, arrays=None):
        for array, value in zip(arguments, cases[number], strict=True):
            device.upload(array.memory.address, np.ascontiguousarray(value))
        for got, want in zip(jax.tree.leaves(executable(*arrays or arguments)), wanted[number], strict=True):
            assert_same(got, want)

    for number in range(max(len(cases), 2 * USES_BEFORE_GRAPH + 4)):
        check(number % len(cases))
    for number in range(len(cases)):
        assert calls_during(device, lambda: executable(*arguments)) == {"cuGraphLaunch": 1}
        check(number)
    moved = [[put(device, each) for each in case] for case in cases]
    for number, arrays in enumerate(moved):
        check(number, arrays)


def every_step(x, ids):
    counts = jnp.zeros(5000, np.float32).at[ids].add(1)
    fills = jnp.full(3, 7, np.int8), jnp.full(3, 300, np.int16), jnp.full(3, 1.5, np.float32), jnp.zeros(0)
    return x.sum(), x * np.arange(40, dtype=np.float32), x, counts, *fills


def every_step_case(seed):
    return small_integers((60, 40), seed=seed), small_integers(9, np.int32, seed)


def test_kernels_copies_and_memsets(gpu):
    cases = list(map(every_step_case, range(3)))
    executable = load(gpu, every_step, *cases[0], target=TINY)
    assert {KernelThunk, CopyThunk, MemsetThunk} <= set(map(type, walk_thunks(executable.thunks)))
    assert executable.program.arena_bytes and executable.program.constants
    check_calls(gpu, executable, every_step, cases)


@pytest.mark.parametrize("gpu", ["fake"], indirect=True)
def test_a_graph_splits_copies_and_memsets_that_are_wider_than_a_pitch(gpu, monkeypatch):
    def function(x):
        return x, jnp.full(x.shape, 1.5, np.float32)

    assert gpu.driver.unchecked.max_pitch >= graph.MAX_ROW_BYTES
    gpu.driver.unchecked.max_pitch = 64
    monkeypatch.setattr(graph, "MAX_ROW_BYTES", 64)
    check_calls(gpu, load(gpu, function, x := small_integers(50)), function, [(x,), (-x,)])


def test_a_kernel_with_much_shared_memory(gpu):
    def histogram(ids):
        return jnp.zeros(14000, np.int32).at[ids].add(1)

    ids = small_integers(150_000, np.int32)
    target = dataclasses.replace(TINY, shared_bytes_per_block=64 * 1024, multiprocessors=1)
    executable = load(gpu, histogram, ids, target=target)
    assert max(getattr(each, "shared_bytes", 0) for each in walk_thunks(executable.thunks)) > 48 * 1024
    assert_same(executable(ids), histogram(ids))


def test_nested_loops_and_branches(gpu):
    cases = [nested_case(*each) for each in [(3, 0), (0, 0), (1, 1), (11, 1), (2, 9)]]
    check_calls(gpu, load(gpu, nested, *cases[0]), jax.jit(nested), cases)


def test_a_branch_number_out_of_range_takes_the_last(gpu):
    branches = ", ".join(
        f"{{ %{n + 1} = stablehlo.{op} %x : tensor<5000xf32>  stablehlo.return %{n + 1} : tensor<5000xf32> }}"
        for n, op in enumerate(["negate", "sign", "abs"])
    )
    source = f"""func.func @main(%n: tensor<i32>, %x: tensor<5000xf32>) -> tensor<5000xf32> {{
      %0 = "stablehlo.case"(%n) ({branches}) : (tensor<i32>) -> tensor<5000xf32>
      return %0 : tensor<5000xf32> }}"""
    cases = [(np.int32(n), small_integers(5000) - 4.5) for n in (0, 1, 2, 3, -1)]
    check_calls(gpu, load(gpu, source), lambda n, x: {0: -x, 1: np.sign(x)}.get(n, abs(x)), cases)


def test_the_device_takes_over_a_long_loop_in_the_first_call(gpu):
    def function(x, limit):
        return lax.while_loop(lambda y: y.sum() < limit, lambda y: y + 1, x)

    executable = load(gpu, function, x := np.zeros(100, np.int32), limit := np.int32(10_000))
    calls = calls_during(gpu, lambda: assert_same(executable(x, limit), x + 100))
    assert (calls["cuMemcpyDtoHAsync"], calls["cuGraphLaunch"]) == (USES_BEFORE_GRAPH + 1, 1)


def test_a_program_with_control_flow_links_the_kernels_for_it():
    with_loop = compiled(stablehlo(nested, *nested_case(0, 0)), False).binary
    assert b"hlokit_test_predicate" in with_loop and b"cudaGraphSetConditional" in with_loop
    assert b"cudaGraphSetConditional" not in compiled(stablehlo(jnp.negative, np.zeros(3)), False).binary


def counted_step(y):
    return y[::-1] + y.sum(dtype=np.int32) % 7


def with_trip_counts(*counts):
    """Two nested loops at the gpu stage, whose conditions say something else than their trip counts."""

    def loop(body):
        return functools.partial(lax.while_loop, lambda y: y.max() < 0, body)

    module = read_module(stablehlo(loop(lambda y: loop(counted_step)(y) + 1), np.zeros(100, np.int32)))
    pipeline.lower_to_gpu_stage(module, FULL)
    loops = [op for op in walk(module.operation) if op.operation.name == "scf.while"]
    loops.sort(key=lambda op: op.operation.parent.name == "scf.while")
    for op, count in zip(loops, counts, strict=True):
        op.attributes[TRIP_COUNT] = ir.Attribute.parse(str(count), module.context)
    return str(module)


def counted_reference(outer, inner, y):
    for _ in range(outer):
        y = functools.reduce(lambda y, _: counted_step(y), range(inner), y) + 1
    return y


@pytest.mark.parametrize("counts", [(0, 5), (2, 1), (2, 35), (70, 0)], ids=str)
def test_counted_loops_read_nothing_back(gpu, counts):
    executable, cases = load(gpu, with_trip_counts(*counts)), [(small_integers(100, np.int32, n),) for n in range(2)]
    x = put(gpu, cases[0][0])
    assert not calls_during(gpu, lambda: executable(x)).keys() & {"cuMemcpyDtoHAsync", "cuStreamSynchronize"}
    check_calls(gpu, executable, functools.partial(counted_reference, *counts), cases)


def test_a_trip_count_on_the_emulator():
    executable = hlokit.Executable(compiled(with_trip_counts(2, 1), True), get_device("emulator"))
    assert_same(executable(x := small_integers(100, np.int32)), counted_reference(2, 1, x))
    assert "repeat 2 times" in str(executable.thunks[-1])


@pytest.mark.parametrize("count", [-1, 1.5])
def test_a_bad_trip_count(count):
    with pytest.raises(hlokit.CompileError, match="needs an integer that is not negative as its 'trip_count'"):
        hlokit.compile(with_trip_counts(count, 1))


def test_cublas_inside_and_outside_a_loop(with_cublas):
    cases = [powers_case(count) for count in (1, 0, 3)]
    executable = load(with_cublas, powers, *cases[0], target=TINY)
    assert sum(isinstance(each, GemmThunk) for each in walk_thunks(executable.thunks)) == 2
    check_calls(with_cublas, executable, jax.jit(powers), cases)


@pytest.mark.parametrize("gpu", ["fake"], indirect=True)
def test_a_graph_that_is_refused_costs_only_speed(with_cublas, monkeypatch):
    monkeypatch.setattr(FakeCublas, "set_workspace", lambda *_: None)
    executable = load(with_cublas, powers, *(case := powers_case(12)), target=TINY)
    with pytest.warns(RuntimeWarning, match="cuGraphAddChildGraphNode failed") as caught:
        assert_same(executable(*case), powers(*case))
    assert len(caught) == 1 and not with_cublas.driver.unchecked.live(driver.CUgraph)


def test_a_profile_has_an_entry_for_each_instruction(gpu):
    executable = load(gpu, nested, *(case := nested_case(11, 0)))
    entries = executable.profile(*case)
    assert [entry.thunk for entry in entries] == list(executable.thunks)
    assert all(entry.seconds > 0 for entry in entries)


X = small_integers(10, np.int32)


def test_addresses_that_never_repeat_make_no_graph(gpu):
    executable, x, results = load(gpu, jnp.negative, X), put(gpu, X), []
    calls = calls_during(gpu, lambda: results.extend(executable(x) for _ in range(100)))
    assert calls.keys() == {"cuCtxGetCurrent", "cuMemAllocAsync", "cuLaunchKernel"}
    assert_same(np.stack(results), np.tile(-X, (100, 1)))


def test_graphs_are_bounded_and_go_with_their_executable(gpu, monkeypatch):
    monkeypatch.setattr(graph_cache, "MAX_GRAPHS", 3)
    executable, inputs = load(gpu, jnp.negative, X), [put(gpu, X + n) for n in range(6)]
    calls = gpu.driver.unchecked.calls
    for _ in range(2 * USES_BEFORE_GRAPH):
        for x in inputs:
            executable(x)
    assert not calls["cuGraphInstantiate"]
    for n, x in enumerate(inputs):
        warm_up(functools.partial(executable, x))
        assert_same(executable(x), -X - n)
    assert (calls["cuGraphInstantiate"], calls["cuGraphExecDestroy"]) == (6, 3)
    result = executable(x)
    del executable
    assert (calls["cuGraphExecDestroy"], calls["cuGraphDestroy"], calls["cuModuleUnload"]) == (6, 6, 1)
    assert_same(result, -X - 5)


def test_a_donated_array_is_updated_in_place_by_a_graph(gpu):
    executable, x = load(gpu, lambda x, n: x.at[n].add(1), X, np.int32(0), donate_argnums=0), put(gpu, X)
    n, address = put(gpu, np.int32(2)), x.memory.address
    for _ in range(20):
        x = executable(x, n)
    assert gpu.driver.unchecked.calls["cuGraphLaunch"] == 20 - USES_BEFORE_GRAPH and x.memory.address == address
    assert_same(x, jnp.asarray(X).at[2].add(20))


@pytest.mark.skipif(DEVICE.name != "cuda", reason="needs a GPU")
def test_graphs_beside_pytorch_on_the_default_stream():
    tensor, executable = pytest.importorskip("torch").from_numpy(X).cuda(), hlokit.compile(stablehlo(jnp.negative, X))
    for step in range(1, 40):
        assert_same(executable(tensor.add_(1)), -X - step)


def test_freed_memory_is_reused_without_the_driver(gpu):
    address = gpu.allocate(1000).address
    assert not calls_during(gpu, lambda: gpu.allocate(1000))
    assert gpu.allocate(1000).address == address


def test_idle_memory_does_not_raise_the_peak():
    gpu = CudaDevice(fake := FakeDriver())
    for size in 4, 3, 2, 1, 4:
        pair = gpu.allocate(size * MIB), gpu.allocate(size * MIB)
        del pair
    assert fake.peak_bytes == 8 * MIB


def test_idle_memory_is_bounded():
    gpu = CudaDevice(fake := FakeDriver(8 * MIB))
    buffers = [gpu.allocate(MIB // 4) for _ in range(22)]
    del buffers
    assert sum(fake.allocated.values()) <= MIB


def test_idle_memory_is_given_back_when_an_allocation_fails():
    gpu = CudaDevice(fake := FakeDriver(MIB))
    gpu.allocate(1024)
    whole = gpu.allocate(MIB)
    assert fake.allocated == {whole.address: MIB}
    with pytest.raises(hlokit.DeviceError, match=r"cannot allocate 16 bytes on the GPU: .*CUDA_ERROR_OUT_OF_MEMORY"):
        gpu.allocate(16)


def test_a_thread_keeps_the_context_of_another_gpu():
    device = CudaDevice(fake := FakeDriver())
    fake.contexts[-1] = other = 0xD0
    executable, case = load(device, nested, *nested_case(3, 0)), nested_case(3, 0)
    arguments = [borrowed(put(device, each)) for each in case]
    warm_up(lambda: executable(*arguments))
    assert_same(executable(*arguments)[1], nested(*case)[1])
    assert fake.calls["cuGraphLaunch"] and not device._borrowed
    assert fake.contexts == [other]


def test_cublas_runs_on_a_thread_that_has_another_context(with_cublas):
    if not is_fake(with_cublas):
        pytest.skip("it takes a second GPU")
    fake, case = with_cublas.driver.unchecked, powers_case(2)
    fake.contexts[-1] = other = 0xD0
    assert_same(load(with_cublas, powers, *case)(*case), powers(*case))
    assert fake.contexts == [other]


def test_an_old_driver_is_refused_at_the_start(monkeypatch):
    monkeypatch.setattr(FakeDriver, "DriverGetVersion", lambda self: 12040)
    with pytest.raises(hlokit.DeviceError, match="is for CUDA 12, but hlokit needs 13"):
        CudaDevice(FakeDriver())
