import numpy as np
import pytest
from support import assert_same, bf16, random, stablehlo

from hlokit.tools.run import main

X, Y = random((2, 3)), random((2, 3), bf16)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "add.mlir").write_text(stablehlo(lambda x, y: x + y, X, Y))
    np.save("x.npy", X)
    np.save("y.npy", Y)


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
        (["x.npy"], "x.npy:1:1: error: "),
        (["add.mlir", "--input=x.npy"], "add.mlir:2:3: error: @main takes 2 argument(s)"),
        (["add.mlir", "--input=x.npy", "--input=x.npy"], "expected bfloat16[2, 3], but got float32[2, 3]"),
        (["add.mlir", "--input=add.mlir"], "error: 'add.mlir' is not a usable .npy file"),
        (["add.mlir", "--arch=sm_70"], "error: unsupported architecture 'sm_70'"),
    ],
)
def test_a_failure_is_one_message_and_leaves_the_output_alone(arguments, message, capsys):
    assert main([*arguments, "-o", "y.npy"]) == 1
    printed = capsys.readouterr().err
    assert message in printed
    assert printed.count("error: ") == 1
    assert_same(np.load("y.npy").view(bf16), Y)
