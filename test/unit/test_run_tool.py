import errno
import io
import os
import subprocess
import sys
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support import assert_same, bf16, random, stablehlo

from hlokit.lowering.mhlo.fusion import Fusion
from hlokit.tools import progress
from hlokit.tools.run import main

X, Y = random((2, 3)), random((2, 3), bf16)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "add.mlir").write_text(stablehlo(lambda x, y: x + y, X, Y))
    np.save("x.npy", X)
    np.save("y.npy", Y)
    Path("torn.npz").write_bytes(b"PK\3\4")


def test_inputs_and_results_are_npy_files():
    assert main(["add.mlir", "--input", "x.npy", "--input=y.npy", "-o", "sum.npy"]) == 0
    assert_same(np.load("sum.npy"), X + Y)


def test_random_inputs_follow_the_seed(capsys):
    printed = [(main(["add.mlir", f"--seed={seed}"]), capsys.readouterr().out) for seed in (1, 1, 2)]
    assert printed[0] == printed[1] != printed[2]


def test_a_cubin_needs_no_gpu(tmp_path):
    assert main(["add.mlir", "--emit=cubin", "--arch=sm_80", "-o", "add.cubin"]) == 0
    assert (tmp_path / "add.cubin").read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.mlir"], "error: cannot read 'missing.mlir'"),
        (["torn.npz"], "torn.npz:1:"),
        (["add.mlir", "--input=x.npy"], "add.mlir:2:3: error: @main takes 2 argument(s)"),
        (["add.mlir", "--input=x.npy", "--input=x.npy"], "expected bfloat16[2, 3], but got float32[2, 3]"),
        (["add.mlir", "--input=add.mlir"], "error: 'add.mlir' is not a usable .npy file"),
        (["add.mlir", "--input=torn.npz"], "error: 'torn.npz' is not a usable .npz file"),
        (["add.mlir", "--arch=sm_70"], "error: unsupported architecture 'sm_70'"),
    ],
)
def test_a_failure_is_one_message_and_leaves_the_output_alone(arguments, message, capsys):
    assert main([*arguments, "-o", "y.npy", "--report", "x.npy"]) == 1
    printed = capsys.readouterr().err
    assert message in printed
    assert printed.count("error: ") == 1
    assert_same(np.load("y.npy").view(bf16), Y)
    assert_same(np.load("x.npy"), X)


@pytest.mark.parametrize("names", [("arr_0", "arr_1"), ("w2", "w10")])
def test_the_arrays_of_an_archive_are_in_natural_order(names):
    np.savez("inputs.npz", **{names[1]: Y, names[0]: X})
    assert main(["add.mlir", "--input=inputs.npz", "-o", "sum.npy"]) == 0
    assert_same(np.load("sum.npy"), X + Y)


def test_a_full_disk_leaves_the_output_alone(monkeypatch, capsys):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    before = sorted(Path().iterdir())
    assert main(["add.mlir", "-o", "x.npy"]) == 1
    assert "error: cannot write 'x.npy': No space" in capsys.readouterr().err
    assert_same(np.load("x.npy"), X)
    assert sorted(Path().iterdir()) == before


def test_an_executable_is_emitted_and_run(capsys):
    assert main(["add.mlir", "--emit=executable", "-o", "add.hlokit"]) == 0
    assert main(["add.hlokit", "--input=x.npy", "--input=y.npy", "--profile", "-o", "sum.npy"]) == 0
    assert_same(np.load("sum.npy"), X + Y)
    assert main(["add.hlokit", "--check"]) == 1
    assert "'add.hlokit' is compiled already" in capsys.readouterr().err


def test_the_tool_starts_without_mlir():
    code = "import sys, hlokit.tools.run; assert not {'mlir', 'jaxlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "flags",
    ["--emit=ptx --check", "--tolerance=1", "--check --tolerance=nan", "-o a --report a", "--report ./add.mlir"],
)
def test_flags_that_do_not_go_together_are_refused(flags):
    with pytest.raises(SystemExit, match="2"):
        main(["add.mlir", *flags.split()])


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_shows_only_on_a_terminal(is_terminal, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    monkeypatch.setattr(stream, "isatty", lambda: is_terminal)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "REDRAW_SECONDS", 0.01)

    def wait_until_shown(self, module):
        deadline = time.monotonic() + (10 if is_terminal else 0.1)
        while "hlo-fusion" not in stream.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)

    monkeypatch.setattr(Fusion, "run", wait_until_shown)
    assert main(["add.mlir"]) == 0
    shown = stream.getvalue()
    assert (" s  compiling: hlo-fusion" in shown and shown.endswith("\r\x1b[K")) if is_terminal else not shown


def test_a_file_of_text_has_every_element_exactly():
    np.save("long.npy", x := random(2000, np.float64))
    Path("negate.mlir").write_text(stablehlo(lambda x: -x, x))
    assert main(["negate.mlir", "--input=long.npy", "-o", "out.txt"]) == 0
    assert_same(np.float64(Path("out.txt").read_text().partition("\n")[2].strip("[]\n").split()), -x)


@pytest.mark.parametrize("name", ["SUM.NPY", "s" * 250 + ".npy"], ids=["capitals", "long"])
def test_unusual_names_for_an_output(name):
    assert main(["add.mlir", "--input=x.npy", "--input=y.npy", "-o", name]) == 0
    assert_same(np.load(name), X + Y)


def test_an_output_that_names_a_folder_is_refused():
    assert main(["add.mlir", "-o", "folder/"]) == 1
    assert not Path("folder").exists()


@pytest.mark.parametrize(("dtype", "status"), [(ml_dtypes.float8_e5m2, 0), (ml_dtypes.float8_e4m3fn, 1)])
def test_a_file_that_says_which_f8_it_holds_is_read_as_no_other(dtype, status):
    np.save("f8.npy", X.astype(ml_dtypes.float8_e5m2))
    Path("f8.mlir").write_text(stablehlo(lambda x: x + x, X.astype(dtype)))
    assert main(["f8.mlir", "--input=f8.npy"]) == status
