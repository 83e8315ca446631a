"""The cache of compilations on disk, and the form in which it keeps programs."""

import dataclasses
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import DEVICE, FULL, TINY, abstract, assert_same, bf16, random, stablehlo

import hlokit
from hlokit import cache, cache_key
from hlokit.dialects.reader import read_module
from hlokit.lowering import pipeline
from hlokit.lowering.mhlo.dce import DeadCodeElimination
from hlokit.lowering.pass_manager import Pass
from hlokit.runtime.serialization import deserialize, serialize
from hlokit.runtime.thunks import Thunk
from hlokit.tools import run

X = random(6)
NEGATE = stablehlo(jnp.negative, X)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HLOKIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compilations(monkeypatch):
    made, compile_program = [], pipeline.compile_program
    monkeypatch.setattr(pipeline, "compile_program", lambda *given: made.append(1) or compile_program(*given))
    return made


def kinds_in(thunks):
    return {kind for thunk in thunks for kind in (type(thunk), *kinds_in(thunk.parts))}


def test_a_program_with_every_kind_of_thunk_comes_back_equal():
    def function(x, w, ids):
        looped = lax.while_loop(lambda y: y.sum() < 9, lambda y: lax.cond(y.max() > 0, jnp.flip, lambda y: y @ w, y), x)
        return looped, x, jnp.zeros(5000).at[ids].add(1), ids * np.arange(9), jnp.zeros(3)

    source = stablehlo(function, abstract((96, 128), bf16), abstract((128, 128), bf16), abstract((9,), np.int32))
    program = pipeline.compile_program(read_module(source), "cuda", TINY)
    assert kinds_in(program.thunks) == set(Thunk.__subclasses__()) and program.constants
    assert deserialize(serialize(program)) == program


def test_a_second_compilation_is_a_hit(compilations, folder):
    first, second = hlokit.compile(NEGATE), hlokit.compile(NEGATE.encode())
    assert len(compilations) == 1 and first.program == second.program
    assert_same(second(X), -X)
    assert [each.stat().st_mode & 0o777 for each in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_all_that_matters_is_in_the_key(compilations, tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name).write_text(NEGATE)
        assert hlokit.compile(tmp_path / name).program.location.startswith(str(tmp_path / name))
    variants = [{}, {"donate_argnums": 0}, {"deterministic": True}, {"allow_tf32": True}]
    variants.append({"target": dataclasses.replace(FULL, l2_bytes=1 << 20)})
    for options in variants * 2:
        hlokit.compile(NEGATE, **options)
    assert_same(hlokit.compile(stablehlo(jnp.abs, X))(X), abs(X))
    monkeypatch.setattr(cache_key, "_dependencies", lambda: ["jaxlib-99.dist-info"])
    hlokit.compile(NEGATE)
    assert len(compilations) == 2 + len(variants) + 2


def test_the_dependencies_are_found():
    assert {"jaxlib", "nvidia_nvjitlink", "numpy"} <= {each.partition("-")[0] for each in cache_key._dependencies()}


def test_an_edit_changes_the_stamp_of_the_sources(tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "linked").mkdir()
    (tmp_path / "package" / "link").symlink_to(tmp_path / "linked")
    (file := tmp_path / "linked" / "a.py").write_text("x = 1")
    before = cache_key._stamp(tmp_path / "package")
    os.utime(file, (1, 1))
    assert cache_key._stamp(tmp_path / "package") != before


def test_nothing_is_stored_once_the_sources_have_changed(compilations, monkeypatch, folder):
    hlokit.compile(NEGATE)
    monkeypatch.setattr(cache_key, "_SOURCES_AT_IMPORT", "older")
    hlokit.compile(NEGATE)
    assert len(compilations) == 2 and len(list(folder.iterdir())) == 1


def test_changed_passes_are_in_the_key_and_a_users_own_always_run(compilations):
    class Mine(Pass):
        def run(self, module):
            pass

    counts = []
    for first in [], [DeadCodeElimination()], [DeadCodeElimination()], [Mine()], [Mine()], []:
        hlokit.compile(NEGATE, pipeline=pipeline.Pipeline().insert(*first, before="hlo-inline"))
        counts.append(len(compilations))
    assert counts == [1, 2, 2, 3, 4, 4]


def test_each_shape_of_a_polymorphic_program_has_an_entry(compilations, folder):
    exported = jax.export.export(jax.jit(jnp.negative))(abstract(jax.export.symbolic_shape("n")))
    for source in exported, exported, exported.mlir_module_serialized:
        executable = hlokit.compile(source)
        assert_same(executable(X), -X)
        assert_same(executable(X[:2]), -X[:2])
    assert len(compilations) == 4


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"float32", b"float64")),
        lambda path: path.write_bytes(serialize(("another key", 1))),
        lambda path: path.chmod(0o666),
    ],
    ids=["empty", "cut short", "changed", "renamed", "open to others"],
)
def test_a_bad_entry_is_rebuilt(compilations, folder, spoil):
    hlokit.compile(NEGATE)
    spoil(*folder.iterdir())
    for _ in range(2):
        assert_same(hlokit.compile(NEGATE)(X), -X)
    assert len(compilations) == 2


def test_a_folder_that_cannot_be_made_costs_only_the_caching(folder):
    folder.write_text("a file")
    assert_same(hlokit.compile(NEGATE)(X), -X)


def test_where_the_folder_is(monkeypatch, tmp_path):
    monkeypatch.setenv("HLOKIT_CACHE_DIR", "off")
    assert cache.cache_folder() is None
    monkeypatch.delenv("HLOKIT_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.cache_folder() == tmp_path / "hlokit"
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cache.cache_folder() == tmp_path / ".cache" / "hlokit"


@pytest.mark.parametrize("limit", [("MAX_BYTES", 3900), ("MAX_ENTRIES", 3)], ids=str)
def test_the_entries_used_longest_ago_are_evicted(folder, monkeypatch, limit):
    def compute(number):
        computed.append(number)
        return bytes(1000)

    monkeypatch.setattr(cache, *limit)
    folder.mkdir()
    (notes := folder / "notes.txt").write_bytes(bytes(9000))
    computed = []
    for number in 0, 1, 2, 0, 3, 0, 2, 3, 1:
        cache.cached(compute, number)
        for each in folder.iterdir():  # The file system's clock is coarse.
            os.utime(each, (0, each.stat().st_mtime - 10))
    assert computed == [0, 1, 2, 3, 1] and notes.exists() and len(list(folder.iterdir())) == 4


def test_writers_and_readers_at_once(folder, monkeypatch):
    def compute(number):
        return bytes([number]) * 100_000

    monkeypatch.setattr(cache, "MAX_ENTRIES", 2)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda n: cache.cached(compute, n // 3 % 4) == compute(n // 3 % 4), range(100)))
    assert {each.suffix for each in folder.iterdir()} == {".hlokit"}


def test_a_hit_in_a_new_process_imports_no_compiler():
    """The emulator is itself a JIT, so with no GPU a device that loads nothing stands in."""
    hlokit.compile(NEGATE)
    code = f"""
import sys, hlokit
from hlokit.runtime import device
from unittest.mock import Mock
if {DEVICE.name == "emulator"}:
    device._started["emulator"] = stand_in = Mock(description=hlokit.DeviceDescription())
    stand_in.name = "emulator"
assert hlokit.compile({NEGATE!r}, {DEVICE.name!r}).thunks
assert not {{"mlir", "jaxlib"}} & set(sys.modules)"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("flags", [["--report", "page.html"], ["--check-passes"]])
def test_a_tool_that_watches_the_passes_works_a_second_time(flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "negate.mlir").write_text(NEGATE)
    assert [run.main(["negate.mlir", *flags]) for _ in range(2)] == [0, 0]
