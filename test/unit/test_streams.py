"""The tools in a process of their own, with standard streams and signals as a shell gives them."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from jax import lax
from support import random, stablehlo

RUN, OPT = (f"{sys.executable} -m hlokit.tools.{tool}" for tool in ("run", "opt"))


@pytest.fixture(autouse=True)
def program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("é中.mlir").write_text(stablehlo(lambda x: x + x, random(4)))


def shell(command, **options):
    return subprocess.run(command, shell=True, stderr=subprocess.PIPE, text=True, **options)


def test_a_reader_that_has_gone_changes_neither_the_status_nor_the_files():
    Path("wrong.py").write_text(
        "from hlokit.toolkit import mhlo, pattern\n"
        "@pattern(mhlo.add)\n"
        "def wrong(op): return mhlo.multiply(*op.operands)\n"
    )
    reader, writer = os.pipe()
    os.close(reader)
    flags = "--load-pass-plugin wrong.py --insert-before hlo-inline wrong --check -o out.npy"
    done = shell(f"{RUN} *.mlir {flags}", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr, np.load("out.npy").shape) == (1, "", (4,))


def test_standard_output_by_its_name_can_be_appended_to():
    Path("log").write_text("earlier\n")
    assert shell(f"{OPT} *.mlir -o /dev/stdout >> log").returncode == 0
    assert Path("log").read_text().startswith("earlier\nmodule")


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("*.mlir > /dev/full", "cannot write to standard output: No space left on device"),
        ("--help >&-", "cannot write to standard output: it is closed"),
        ("<&-", "cannot read standard input: it is closed"),
    ],
)
def test_a_stream_that_fails_is_one_message(rest, message):
    done = shell(f"{OPT} {rest}")
    assert (done.returncode, done.stderr) == (1, f"error: {message}\n")


def test_a_name_that_standard_output_cannot_encode_is_escaped():
    assert shell(f"PYTHONIOENCODING=ascii {RUN} *.mlir --profile > out").returncode == 0
    assert r"\xe9\u4e2d.mlir" in Path("out").read_text()


def test_an_interrupt_ends_a_kernel_that_never_would():
    Path("endless.mlir").write_text(stablehlo(lambda x: lax.while_loop(lambda y: y != 1, lambda y: y * 2, x), 2))
    code = """if True:
        import os, signal, threading
        from hlokit.runtime.executable import Executable
        from hlokit.tools.run import main
        signal.signal(signal.SIGINT, signal.default_int_handler)
        call, interrupt = Executable.__call__, threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
        Executable.__call__ = lambda *given: interrupt.start() or call(*given)
        main(["endless.mlir", "--device=emulator"])"""
    assert subprocess.run([sys.executable, "-c", code], timeout=120).returncode == -signal.SIGINT
