import re
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pytest
from support import FULL, assert_same, random, results_of, small_integers

import hlokit
from hlokit import toolkit
from hlokit.dialects import extensions
from hlokit.dialects.shapes import F32
from hlokit.lowering.emitters.scalar_ops import LOWERINGS
from hlokit.lowering.pipeline import compile_program
from hlokit.runtime.description import H100
from hlokit.toolkit import Pass, Pipeline, Rewriter, Tensor, Upstream, mhlo
from hlokit.tools import opt

X = small_integers((40, 300))


def centered():
    return toolkit.build(lambda x: Tensor(x) - Tensor(x).reduce(mhlo.add, [1]).reshape((40, 1)), "40x300xf32")


@pytest.mark.parametrize("stage", [*list(toolkit.STAGES)[:-1], "hlo-fusion"])
def test_each_stage_can_be_taken_and_run(stage):
    assert_same(hlokit.compile(toolkit.lower(centered(), stage, target=FULL))(X), X - X.sum(1)[:, None])


def test_a_kernel_has_its_own_code_and_resources():
    unmerged = Pipeline().drop("hlo-fusion")
    kernels = toolkit.kernels(centered(), pipeline=unmerged)
    assert len(kernels) > 1
    for kernel in kernels:
        assert kernel.ptx.count(".entry") == 1
        assert kernel.name.encode() in kernel.cubin
        assert kernel.registers > 0
    assert "llvm.func" in str(toolkit.lower(centered(), "nvvm"))


def test_a_pass_on_kernels_reaches_the_cubin():
    class DropSubtractions(Pass):
        def run(self, module):
            for op in toolkit.walk(module.operation):
                if op.operation.name == "arith.subf":
                    toolkit.replace_op(op, [op.operands[0]])

    def cubin(pipeline):
        long = toolkit.build(
            lambda x: mhlo.sort([(Tensor(x) - 1).value], 0, lambda a, b: mhlo.compare(a, "LT", b)), "9000xf32"
        )
        return compile_program(long, "cuda", H100, pipeline=pipeline).binary

    checked = Pipeline().insert(Upstream("gpu.module(cse)"), after="buffer-assignment")
    assert cubin(checked.insert(DropSubtractions(), after="buffer-assignment")) != cubin(checked)


def test_observers_see_each_pass():
    seen = []

    @contextmanager
    def observer(each, module):
        yield
        seen.append(each.name)

    toolkit.lower(centered(), "gpu", pipeline=Pipeline().observed_by(observer))
    assert seen == [each.name for each in Pipeline().to_gpu_stage]


def test_windows_and_convolutions_have_builders():
    def function(x, w):
        zero, slides = toolkit.full((), 0, F32).value, [mhlo.Slide(), mhlo.Slide(), mhlo.Slide(2, 2)]
        [sums] = mhlo.reduce_window([x], [zero], slides, mhlo.add)
        spread = mhlo.select_and_scatter(x, sums, zero, slides, lambda a, b: mhlo.compare(a, "GE", b), mhlo.add)
        return spread, mhlo.convolution(
            x, w, mhlo.ConvolutionNumbers(0, 1, (2,), 1, 0, (2,), 0, 1, (2,)), window_strides=[2]
        )

    x, w = np.array([[[1, 2, 5, 3]]], np.float32), np.array([[[1, 10]]], np.float32)
    spread, convolved = results_of(hlokit.compile(toolkit.build(function, "1x1x4xf32", "1x1x2xf32")), x, w)
    assert (spread.ravel().tolist(), convolved.ravel().tolist()) == ([0, 3, 8, 0], [21, 35])


class Raises(Rewriter):
    def rewrite(self, op):
        return 1 // 0


class Exits(Pass):
    def run(self, module):
        raise SystemExit


class Endless(Rewriter):
    def rewrite(self, op):
        return mhlo.subtract(*op.operands) if isinstance(op, mhlo.subtract.op) else None


class Mistyped(Rewriter):
    def rewrite(self, op):
        return toolkit.full((3,), 0, F32) if isinstance(op, mhlo.subtract.op) else None


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (Raises, r"test_toolkit.py:\d+: error: pass 'Raises' raised ZeroDivisionError"),
        (Exits, "pass 'Exits' raised SystemExit"),
        (Endless, "in pass 'Endless': it never stops"),
        (Mistyped, "after pass 'Mistyped'"),
    ],
)
def test_a_bad_pass_is_named(bad, message, monkeypatch):
    monkeypatch.setattr("hlokit.lowering.pass_manager.MIN_OFFERS", 0)
    with pytest.raises(hlokit.CompileError, match=message):
        hlokit.compile(centered(), pipeline=Pipeline().insert(bad(), before="hlo-fusion"))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: Pipeline().drop("fusion"), "no pass 'fusion'; it has: hlo-inline"),
        (lambda: Pipeline().insert(Raises, after="hlo-cse"), "expected a pass"),
        (lambda: Pipeline().insert(Raises()), "either 'before' or 'after'"),
        (lambda: toolkit.build(mhlo.add, "4xf32", "5xf32"), "operands of one type"),
        (lambda: toolkit.build(mhlo.negate, "4 floats"), "is not a type"),
        (lambda: toolkit.emitter(mhlo.ScatterOp), "does not update"),
        (lambda: hlokit.compile(centered(), pipeline=[]), "must be a hlokit.toolkit.Pipeline"),
        (lambda: toolkit.run_passes(centered(), Upstream("nonsense")), "no pipeline of upstream passes"),
        (lambda: toolkit.lower(centered(), target=None), "target must be"),
        (lambda: toolkit.kernels(centered(), pipeline=Pipeline().drop("nvvm-to-ptx")), "not PTX"),
        (lambda: hlokit.compile(toolkit.lower(centered()), deterministic=True), "too late for 'deterministic'"),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises(hlokit.HlokitError, match=message):
        misuse()


@pytest.mark.parametrize(
    "name", ["hlo-simplify", "hlo-fusion", "hlo-legalize-to-lhlo", "lhlo-legalize-to-gpu", "buffer-assignment"]
)
def test_dropping_a_pass_gives_the_same_results_or_an_error(name):
    x, dropped = random((40, 300), np.float32).round(), Pipeline().drop(name)
    if name in ("hlo-legalize-to-lhlo", "lhlo-legalize-to-gpu", "buffer-assignment"):
        with pytest.raises(hlokit.CompileError):
            hlokit.compile(centered(), pipeline=dropped.drop("hlo-fusion"))
    else:
        assert_same(hlokit.compile(centered(), pipeline=dropped)(x), x - x.sum(1)[:, None])


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--pass-pipeline=hlo-cse", "must be wrapped"),
        ("--pass-pipeline=builtin.module(func.func(cse)", "missing '\\)'"),
        ("--pass-pipeline=builtin.module(gpu.module(hlo-cse))", "cannot be nested"),
        ("--pass-pipeline=builtin.module(nope)", "unknown or misused pass 'nope'"),
        ("--mlir-print-ir-after=nope", "unknown or misused"),
        ("--load-pass-plugin=missing.py", "cannot load the plugin"),
        ("--load-pass-plugin=broken.py", "broken.py:2: error: the plugin raised NameError"),
    ],
)
def test_misused_flags(flag, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "broken.py").write_text("\nmissing()")
    assert opt.main([flag]) == 1
    assert re.search(message, capsys.readouterr().err)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda x, y: 1 // 0, r"test_toolkit.py:\d+: error: the lowering of 'subtract' raised ZeroDivisionError"),
        (lambda x, y: None, "in the lowering of 'subtract': it must give a Reg"),
    ],
)
def test_a_bad_lowering_is_named(bad, message, monkeypatch):
    monkeypatch.setitem(LOWERINGS, "subtract", None)
    monkeypatch.setattr(extensions, "EXTENSIONS", [])
    toolkit.lowering(mhlo.subtract)(bad)
    with pytest.raises(hlokit.CompileError, match=message):
        hlokit.compile(centered())


@dataclass(frozen=True)
class Tuned(Pass):
    limit: int | None = None
    dims: tuple[int, ...] = ()
    level: Literal[1, 2] = 1
    table: dict[str, int] | None = None

    def __post_init__(self):
        if self.limit == 0:
            raise ValueError("no room")


def test_options_are_read_by_their_types():
    assert Tuned.from_options({"limit": "3", "dims": "12,3", "level": "2"}) == Tuned(3, (12, 3), 2)
    assert Tuned.describe_options()[:3] == ["limit=INT (None)", "dims=INT,... (())", "level=1|2 (1)"]
    for options, message in ({"table": "a"}, "not a valid value"), ({"limit": "0"}, "raised ValueError"):
        with pytest.raises(hlokit.CompileError, match=message):
            Tuned.from_options(options)


@pytest.mark.parametrize(
    ("text", "flag", "status", "printed"),
    [
        ("\ufeff// -----\nmodule {}", "--split-input-file", 0, "// -----"),
        ("// expected-error-re {{a{{(}}}}", "--verify-diagnostics", 1, "1:4: error: invalid regular expression"),
    ],
)
def test_odd_comments_in_a_test(text, flag, status, printed, tmp_path, capsys):
    (path := tmp_path / "test.mlir").write_text(text)
    assert opt.main([str(path), flag]) == status
    assert printed in "".join(capsys.readouterr())
