import runpy
from pathlib import Path

from support import assert_same, run, small_integers

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_softmax(capsys):
    runpy.run_path(str(EXAMPLES / "softmax.py"))
    assert float(capsys.readouterr().out.split()[-1]) < 1e-7


def test_column_sums():
    matrix = small_integers((1000, 8))
    assert_same(*run(EXAMPLES / "column_sums.mlir", matrix), matrix.sum(0))
