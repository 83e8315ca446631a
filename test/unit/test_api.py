import gc
import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from mlir import ir
from support import ALL_TYPES, DEVICE, TINY, assert_close, assert_same, bf16, name_of, random, stablehlo

import hlokit
from hlokit.dialects.reader import read_module
from hlokit.lowering import pipeline
from hlokit.lowering.pass_manager import run_passes
from hlokit.runtime.thunks import CopyThunk, KernelThunk, MemsetThunk, SequentialThunk

X = random((3, 4))
NEGATE = stablehlo(jnp.negative, X)
NEGATE_ANY_LENGTH = stablehlo(jnp.negative, X[0]).replace("4x", "?x")


@pytest.fixture(scope="module")
def negate():
    return hlokit.compile(NEGATE)


def bytecode(module):
    module.operation.write_bytecode(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    "source",
    [
        str.encode,
        read_module,
        lambda text: bytecode(read_module(text)),
        lambda text: "\ufeff// Café\r\n" + text.replace("\n", "\r\n"),
        lambda _: jax.jit(jnp.negative).lower(X).compiler_ir(),
        lambda _: bytecode(jax.jit(jnp.negative).lower(X).compiler_ir()),
        lambda _: jax.jit(jnp.negative).lower(X).as_text(debug_info=True),
        lambda _: jax.jit(jnp.negative).lower(jax.device_put(X, jax.devices()[0])).as_text(),
        lambda _: jax.export.export(jax.jit(jnp.negative))(X).mlir_module_serialized,
    ],
    ids=["bytes", "module", "bytecode", "windows", "jax module", "jax bytecode", "debug info", "sharding", "artifact"],
)
def test_sources(source):
    assert_same(hlokit.compile(source(NEGATE))(X), -X)


def test_a_path_is_read_and_named_in_errors(tmp_path):
    (path := tmp_path / "négate.mlir").write_text(NEGATE)
    assert_same(hlokit.compile(path)(X), -X)
    path.write_text(NEGATE.replace("negate ", "nothing "))
    with pytest.raises(
        hlokit.CompileError, match=r"négate.mlir:3:\d+: error: custom op 'stablehlo.nothing' is unknown"
    ):
        hlokit.compile(path)


def test_a_module_is_left_as_it_was():
    module = read_module(NEGATE)
    before = str(module)
    hlokit.compile(module)
    assert str(module) == before


def test_compilation_can_start_after_any_pass():
    def function(x, table=X):
        counts = jnp.zeros(5000, np.float32).at[(abs(x) * 100).astype(np.int32)].add(1)
        looped = jax.lax.fori_loop(0, 3, lambda i, y: jax.lax.switch(i, [jnp.sin, jnp.cos], y), x[0])
        return jax.nn.softmax(x.T) + table[0, 0], x[:3, :4] * table, x.argmax(), counts, looped

    x = random((300, 40))
    module, wanted, texts = read_module(stablehlo(function, x)), function(x), set()
    for each in pipeline.TO_GPU_STAGE:
        run_passes(module, [each])
        texts.add(str(module))
    for text in texts:
        assert str(read_module(text)) == text
        for got, want in zip(hlokit.compile(text)(x), wanted, strict=True):
            assert_close(got, want)


@pytest.mark.parametrize("count", [1, 2])
def test_a_cubin_can_be_made_from_the_nvvm_stages(count):
    module = read_module(NEGATE)
    run_passes(module, [*pipeline.TO_GPU_STAGE, *pipeline.TO_PTX[:count]])
    assert pipeline.compile_program(read_module(str(module)), "cuda", TINY).binary.startswith(b"\x7fELF")
    with pytest.raises(hlokit.CompileError, match="takes only kernels at the gpu stage"):
        hlokit.compile(str(module), "emulator")


def test_an_error_points_into_the_jax_program():
    def function(x):
        return jax.pure_callback(np.sin, x, x)

    with pytest.raises(
        hlokit.CompileError, match=r"test_api.py:\d+:\d+: error: unsupported op 'stablehlo.custom_call'"
    ):
        hlokit.compile(jax.jit(function).lower(X).as_text(debug_info=True))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "no function @main"),
        ("func.func private @main()", "no function @main"),
        ("models/program.mlir", "pass a pathlib.Path"),
        ("module {}".encode("utf-16"), "save it as UTF-8"),
        (b"\xff\x00", "error: "),
        (b"ML\xefR\x0d", "error: "),
        (42, "expected MLIR text"),
    ],
)
def test_what_is_no_program(source, message):
    with pytest.raises(hlokit.CompileError, match=message):
        hlokit.compile(source)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "wrap",
    [
        hlokit.to_device,
        jnp.asarray,
        np.asfortranarray,
        OnlyDLPack,
        lambda x: x.astype(">f4"),
        lambda x: np.repeat(x, 2, 1)[:, ::2],
        lambda x: OnlyDLPack(x[::-1].T.copy().T[::-1]),
    ],
)
def test_arguments(negate, wrap):
    result = negate(wrap(X))
    assert isinstance(result, hlokit.DeviceArray)
    assert (result.shape, result.dtype, result.ndim) == ((3, 4), np.float32, 2)
    assert_same(negate(result), X)


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=name_of)
@pytest.mark.parametrize("shape", [(), (0, 2), (5,)], ids=name_of)
def test_arrays_go_to_the_device_and_back(shape, dtype):
    array = random(shape, dtype)
    assert_same(hlokit.to_device(array), array)
    assert_same(hlokit.to_device(jnp.asarray(array)), array)


def test_to_device_copies():
    array = np.zeros(4)
    on_device = hlokit.to_device(array)
    array += 1
    np.asarray(on_device)[:] = 2
    assert_same(on_device, np.zeros(4))


def test_python_numbers_take_the_parameter_type():
    executable = hlokit.compile(stablehlo(lambda x, n: x * n.astype(bf16), bf16(0), np.int8(0)))
    assert_same(executable(1.5, 3), bf16(4.5))
    with pytest.raises(hlokit.ArgumentError, match="300 does not fit in int8"):
        executable(1.5, 300)
    with pytest.raises(hlokit.ArgumentError, match=r"expected int8\[\], but got float64\[\]"):
        executable(1.5, 0.5)
    with pytest.raises(hlokit.ArgumentError, match=r"1e\+39 does not fit in bfloat16"):
        executable(1e39, 3)
    assert_same(executable(-np.inf, 3), bf16(-np.inf))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), r"@main takes 1 argument\(s\) \(float32\[3, 4\]\), but got 0"),
        ((X, X), "but got 2"),
        ((X.T,), r"argument 0 of @main: expected float32\[3, 4\], but got float32\[4, 3\]"),
        ((X.astype(np.float64),), r"but got float64\[3, 4\]"),
        ((None,), "expected an array of numbers, but got NoneType"),
        (([[1], [2, 3]],), "cannot read this list as an array"),
        ((jax.random.key(0),), "argument 0 of @main: cannot read this"),
    ],
)
def test_wrong_arguments(negate, arguments, message):
    with pytest.raises(hlokit.ArgumentError, match=rf"<source>:2:3: error: .*{message}"):
        negate(*arguments)


def test_a_device_array_of_the_wrong_type(negate):
    with pytest.raises(hlokit.ArgumentError, match=r"but got int32\[3, 4\]"):
        negate(hlokit.to_device(X.view(np.int32)))


def test_results_are_a_tuple_unless_there_is_one():
    assert hlokit.compile("func.func @main() { return }")() == ()
    assert len(hlokit.compile(stablehlo(lambda x: (x, x), X))(X)) == 2


def test_thunks_and_a_profile_have_one_entry_for_each_instruction():
    x = random(5000)
    executable = hlokit.compile(stablehlo(lambda x: (x.sum(), -x[:99], jnp.zeros(9), x), x), target=TINY)
    assert [type(each) for each in executable.thunks] == [SequentialThunk, KernelThunk, MemsetThunk, CopyThunk]
    profile = executable.profile(x)
    assert [entry.thunk for entry in profile] == list(executable.thunks)
    assert all(entry.seconds > 0 and entry.location.startswith("<source>:") for entry in profile)


def test_temporaries_share_memory():
    def function(x):
        for _ in range(6):
            x = x - x.sum(0) + x.T.sum(0)
        return x

    x = random((64, 64), np.int64)
    executable = hlokit.compile(stablehlo(function, x))
    assert_same(executable(x), function(x))
    assert executable.program.arena_bytes < 3 * x.nbytes


def test_a_result_outlives_its_executable_and_its_argument():
    result = hlokit.compile(NEGATE)(hlokit.to_device(X))
    gc.collect()
    hlokit.synchronize()
    assert_same(result, -X)


def test_calls_from_several_threads():
    executable = hlokit.compile(stablehlo(lambda x: x.sum(1), x := random((40, 900), np.int64)), target=TINY)
    with ThreadPoolExecutor(4) as pool:
        for step, result in enumerate(pool.map(lambda step: np.asarray(executable(x + step)), range(32))):
            assert_same(result, (x + step).sum(1))


def test_choosing_a_device(monkeypatch):
    monkeypatch.setenv("HLOKIT_DEVICE", "emulator")
    assert hlokit.compile(NEGATE).device.name == "emulator"
    with pytest.raises(hlokit.DeviceError, match="unknown device 'tpu'"):
        hlokit.compile(NEGATE, "tpu")


def test_an_array_moves_between_devices(negate):
    assert_same(negate(hlokit.to_device(X, "emulator")), -X)


@pytest.mark.skipif(DEVICE.name != "cuda", reason="needs a GPU")
@pytest.mark.parametrize(
    "view", [lambda t: t, lambda t: t.T.contiguous().T, lambda t: t.flatten().repeat(2)[1:13].view(3, 4)]
)
def test_torch_tensors_on_the_gpu(negate, view):
    tensor = view(pytest.importorskip("torch").from_numpy(X).cuda())
    assert_same(negate(tensor), -tensor.cpu().numpy())


def test_importing_starts_nothing():
    code = "import sys, hlokit; assert not {'mlir', 'jaxlib', 'cuda.core'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_module_from_the_users_own_context():
    with ir.Context() as context:
        context.allow_unregistered_dialects = True
        assert_same(hlokit.compile(ir.Module.parse(str(read_module(NEGATE))))(X), -X)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: hlokit.to_device(np.ma.array(X, mask=X > 0)), "would lose its mask"),
        (lambda: hlokit.compile(NEGATE, donate_argnums="0"), "takes integers"),
        (lambda: hlokit.compile(NEGATE, ["cuda"]), "unknown device"),
        (lambda: hlokit.compile(NEGATE, target="sm_90a"), "with no suffix"),
        (lambda: hlokit.DeviceDescription(l2_bytes=4e7), "l2_bytes must be of type int"),
        (lambda: hlokit.compile(NEGATE_ANY_LENGTH).specialize([2.7]), "a sequence of integers"),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises(hlokit.HlokitError, match=message):
        misuse()


@pytest.mark.parametrize(
    ("mark", "given", "donated"),
    [("", np.int64(0), [0]), ("", np.array([1, 2]), [1, 2]), ("{jax.buffer_donor = true}", None, [0, 1])],
)
def test_donation_counts_the_leaves_of_tuples(mark, given, donated):
    array = "tensor<4xf32>"
    pair = f"tuple<{array}, {array}>"
    text = f"""func.func @main(%t: {pair} {mark}, %x: {array}) -> ({pair}, {array}) {{
        return %t, %x : {pair}, {array}
    }}"""
    assert [place for place, _ in hlokit.compile(text, donate_argnums=given).program.donations] == donated
