"""Saving and loading executables."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import fake_cuda
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import DEVICE, abstract, assert_same, random, stablehlo

import hlokit
from hlokit.runtime import device, serialization
from hlokit.runtime.cuda import CudaDevice
from hlokit.runtime.saved import read_program
from hlokit.runtime.serialization import serialize
from hlokit.runtime.thunks import CopyThunk, GemmThunk, KernelThunk, walk_thunks

X = random(6)
NEGATE = stablehlo(jnp.negative, X)
# Written by the first release. They stand for users' files: never write them again.
STORED = Path(__file__).with_name("saved")
without_gpu = pytest.mark.skipif(DEVICE.name == "cuda", reason="needs a machine with no GPU")


def every_thunk(x, w, ids):
    """The program in the stored files."""
    turn = lambda y: jax.lax.cond(y.max() > 3, lambda y: y + 2, lambda y: y @ w + 1, y)  # noqa: E731
    looped = jax.lax.while_loop(lambda y: y[0, 0] < 6, turn, x)
    return looped, x, jnp.zeros(5000, np.int32).at[ids].add(1), ids * np.arange(9, dtype=np.int32)


@pytest.fixture(scope="module")
def negate():
    return hlokit.compile(NEGATE)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "program.hlokit"


def test_a_saved_executable_runs_as_before(path):
    executable = hlokit.compile(stablehlo(lambda x: x.at[2:4].add(X[:2]), X), donate_argnums=0)
    path.write_text("an older file")
    executable.save(str(path))
    assert list(path.parent.iterdir()) == [path]
    assert hlokit.is_saved_executable(path.read_bytes()) and not hlokit.is_saved_executable(NEGATE.encode())
    for file in path, str(path), path.read_bytes():
        loaded = hlokit.load(file)
        assert loaded.program == executable.program
        assert_same(loaded(X), executable(X))
    with pytest.raises(hlokit.CompileError, match=r"which hlokit\.load and hlokit-run read"):
        hlokit.compile(path)


@pytest.mark.parametrize("name", ["emulator", "sm_90"])
def test_files_of_format_1_still_open(name):
    file = STORED / f"format_1_{name}.hlokit"
    kinds = {type(each).__name__ for each in walk_thunks(read_program(file).thunks)}
    assert len(kinds) == 6 + (name == "sm_90")  # All of that release's. The emulator has no cuBLAS.
    if name == "emulator" or (DEVICE.name, DEVICE.description.arch) == ("cuda", name):
        inputs = np.zeros((96, 128), np.float32), np.eye(128, dtype=np.float32), np.arange(9, dtype=np.int32)
        for got, want in zip(hlokit.load(file)(*inputs), every_thunk(*inputs), strict=True):
            assert_same(got, want)


def test_a_field_that_was_added_later_gets_its_default(negate, monkeypatch):
    data = serialize(negate.program)
    later = dataclasses.make_dataclass("KernelThunk", [("clusters", int, 1)], bases=(KernelThunk,), frozen=True)
    with monkeypatch.context() as patch:
        patch.setitem(serialization.TYPES, "KernelThunk", later)
        program = read_program(data)
        assert program.thunks[0].clusters == 1
        data = serialize(program)
    with pytest.raises(hlokit.FileError, match="newer hlokit: it has a KernelThunk with 'clusters'"):
        hlokit.load(data)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "not a saved hlokit executable"),
        (lambda data: NEGATE.encode(), "not a saved hlokit executable"),
        (lambda data: serialize(("a cache entry", 1)), "not a saved hlokit executable"),
        (lambda data: data[:20], "cut short"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data.replace(b"float32", b"float64"), "damaged"),
        (lambda data: data[:8] + b"\x63" + data[9:], "newer hlokit: it has format 99"),
        (lambda data: serialize({"os.system": {}}), "newer hlokit"),
        (lambda data: serialize({"Program": {}}), "damaged"),
        (lambda data: serialize({"bytes": {"start": 0, "stop": 9}}), "outside the file"),
        (lambda data: serialize(np.dtype(object)), "not a type of number"),
    ],
)
def test_bad_files(negate, path, spoil, message):
    path.write_bytes(spoil(serialize(negate.program)))
    with pytest.raises(hlokit.FileError, match=rf"program\.hlokit: error: .*{message}"):
        hlokit.load(path)


def test_programs_that_are_not_well_formed(negate):
    program, replace = negate.program, dataclasses.replace
    [kernel], [spec] = program.thunks, program.parameters
    place = kernel.arguments[0]
    gemm = next(
        each for each in walk_thunks(read_program(STORED / "format_1_sm_90.hlokit").thunks) if type(each) is GemmThunk
    )
    bad_places = [place._replace(**{field: 99}) for field in ("allocation", "offset", "nbytes")]
    bad_thunks = [replace(kernel, arguments=(each,)) for each in [*bad_places, place._replace(offset=-4), 0]]
    bad_thunks += [replace(kernel, threads=0), replace(gemm, arguments=(place,) * 3), "kernel"]
    bad_thunks += [CopyThunk(None, place._replace(nbytes=4), place)]
    changes = [{"thunks": (each,)} for each in bad_thunks]
    changes += [{"donations": each} for each in (((1, 0),), ((0, 1),), ((0, 0), (0, None)), ((0,),))]
    changes += [{"results": (spec._replace(layout=(1,)),)}, {"arena_bytes": "8"}, {"binary": b""}, {"arch": "x86"}]
    for change in changes:
        with pytest.raises(hlokit.FileError, match="damaged"):
            hlokit.load(serialize(replace(program, **change)))


def test_paths_that_will_not_do(negate, path):
    with pytest.raises(hlokit.FileError, match=r"cannot read .*No such file"):
        hlokit.load(path)
    for bad in path / "inner", path.parent:
        with pytest.raises(hlokit.FileError, match="cannot write"):
            negate.save(bad)
    with pytest.raises(hlokit.ArgumentError, match="expected a path"):
        negate.save(None)


def test_a_polymorphic_executable_is_saved_for_one_shape(path):
    exported = jax.export.export(jax.jit(jnp.negative))(abstract(jax.export.symbolic_shape("n")))
    executable = hlokit.compile(exported, "cuda", target="sm_86")
    with pytest.raises(hlokit.FileError, match="specialize"):
        executable.save(path)
    executable.specialize(X.shape).save(path)
    assert read_program(path).arch == "sm_86"


@without_gpu
def test_compiling_for_a_gpu_that_is_not_here(path, monkeypatch):
    monkeypatch.delenv("HLOKIT_DEVICE", raising=False)
    (executable := hlokit.compile(NEGATE, target="sm_80")).save(path)
    assert read_program(path).binary.startswith(b"\x7fELF")
    for needs_gpu in lambda: executable(X), lambda: hlokit.load(path), lambda: hlokit.compile(NEGATE, "cuda"):
        with pytest.raises(hlokit.DeviceError, match="no NVIDIA GPU"):
            needs_gpu()


@pytest.fixture(scope="module")
def for_fake():
    """The fake driver takes the emulator's binary for a cubin."""
    return dataclasses.replace(hlokit.compile(NEGATE, "emulator").program, arch="sm_90")


def test_which_gpus_can_run_a_program(for_fake, monkeypatch):
    monkeypatch.setitem(fake_cuda.ATTRIBUTES, "COMPUTE_CAPABILITY_MAJOR", 8)
    monkeypatch.setitem(fake_cuda.ATTRIBUTES, "COMPUTE_CAPABILITY_MINOR", 6)
    monkeypatch.setitem(device._started, "cuda", CudaDevice(fake_cuda.FakeDriver()))
    assert_same(hlokit.Executable(older := dataclasses.replace(for_fake, arch="sm_80"))(X), -X)
    for arch in "sm_89", "sm_90":
        with pytest.raises(hlokit.DeviceError, match=f"compiled for {arch}, but the GPU is sm_86"):
            hlokit.load(serialize(dataclasses.replace(for_fake, arch=arch)))
    greedy = dataclasses.replace(older.thunks[0], shared_bytes=1 << 20)
    with pytest.raises(hlokit.DeviceError, match="needs 1048576 bytes of shared memory"):
        hlokit.load(serialize(dataclasses.replace(older, thunks=(greedy,))))


def test_a_gpu_program_runs_without_the_compiler(for_fake, path):
    """The fake driver needs MLIR itself, so hlokit is imported anew once that is barred."""
    hlokit.Executable(for_fake).save(path)
    code = f"""
import sys, fake_cuda, numpy as np
for name in [each for each in sys.modules if each.partition(".")[0] in ("hlokit", "mlir", "jax", "jaxlib")]:
    del sys.modules[name]
sys.modules.update(mlir=None, jax=None, jaxlib=None)
import hlokit
from hlokit.runtime import cuda, device
device._started["cuda"] = cuda.CudaDevice(fake_cuda.FakeDriver())
assert np.asarray(hlokit.load({str(path)!r})(np.ones(6, np.float32))).tolist() == [-1] * 6"""
    assert subprocess.run([sys.executable, "-c", code], cwd=STORED.parent, check=False).returncode == 0
