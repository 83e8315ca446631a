"""A few seeds of the differential fuzzer. `test/fuzz/differential.py` runs more."""

import re
from itertools import count
from pathlib import Path

import pytest
from drawing import draw_program
from oracles import differences, in_xla, judge, step_by_step_in_xla
from shrinking import shrink
from support import DEVICE

from hlokit.dialects import mhlo
from hlokit.dialects.traversal import walk
from hlokit.lowering import emitters
from hlokit.lowering.pass_manager import Pass
from hlokit.lowering.pipeline import DEFAULT

# A short program for each kernel. After a change to what is drawn, the fuzzer's tally gives new seeds.
KERNELS_BY_SEED = {
    8: "column",
    51: "transpose loop",
    144: "scatter_bounds scatter_inverted",
    202: "scatter_pairwise",
    411: "lanes",
    518: "row",
    588: "matmul",
    657: "scatter_atomics",
    749: "chain",
    820: "scatter_cached",
    1079: "staged_gather",
    1549: "sort sort_split sort_merge",
    1654: "scatter_chunks",
    1745: "scatter_bins",
    1787: "scatter_count scatter_allot scatter_order",
    1876: "short",
    2300: "scatter_sorted",
    2319: "scatter_stores",
    2386: "scatter_elect scatter_winners",
    2968: "scan",
}


@pytest.mark.parametrize("seed", [*range(8), *KERNELS_BY_SEED])
def test_agrees_with_xla_and_with_no_fusion(seed):
    verdict = judge(draw_program(seed), arch=None if seed % 4 else "sm_80")
    assert not verdict.fault, verdict.fault
    assert {"compared with XLA", "compared with hlokit unfused"} <= verdict.notes
    if DEVICE.name == "emulator":  # A GPU's own description, and cuBLAS, lead elsewhere.
        assert {f"kernel {name}" for name in KERNELS_BY_SEED.get(seed, "").split()} <= verdict.notes


def test_xla_gives_the_same_step_by_step_inside_blocks():
    program = next(each for each in map(draw_program, count()) if any(step.has_blocks for step in each.block.steps))
    assert not differences(program, step_by_step_in_xla(program), in_xla(program))


def test_the_seeds_reach_every_kernel():
    source = "".join(path.read_text() for path in Path(emitters.__file__).parent.rglob("*.py"))
    names = re.findall(r'\.(?:kernel|each_item|each_row|each_update)\(\s*"(\w+)"', source)
    assert set(names) == set(" ".join(KERNELS_BY_SEED.values()).split())


class SwapSubtractions(Pass):
    def run(self, module):
        for op in walk(module.operation):
            if isinstance(op, mhlo.subtract.op):
                op.operands[0], op.operands[1] = op.operands[1], op.operands[0]


def test_a_planted_fault_is_found_and_shrunk():
    broken = DEFAULT.insert(SwapSubtractions(), before="hlo-fusion")
    program = draw_program(2141)
    fault = judge(program, pipeline=broken).fault
    assert fault.startswith("differs from hlokit unfused")
    small, _ = shrink(program, fault, pipeline=broken)
    assert (len(small.block.steps), len(small.block.results)) == (1, 1)
    assert "stablehlo.subtract" in small.lowered("cuda").as_text()
