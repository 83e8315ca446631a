"""A few seeds of the differential fuzzer. `test/fuzz/differential.py` runs more."""

import re
from pathlib import Path

import pytest
from drawing import draw_program
from oracles import judge
from shrinking import shrink
from support import DEVICE

from hlokit.dialects import mhlo
from hlokit.dialects.traversal import walk
from hlokit.lowering import emitters
from hlokit.lowering.pass_manager import Pass
from hlokit.lowering.pipeline import DEFAULT

# A short program for each kernel. After a change to what is drawn, the fuzzer's tally gives new seeds.
KERNELS_BY_SEED = {
    74: "column",
    137: "lanes",
    144: "scatter_chunks",
    205: "scatter_cached",
    250: "short",
    289: "staged_gather",
    292: "scatter_elect scatter_winners",
    866: "scatter_bounds scatter_inverted",
    891: "matmul",
    1135: "chain",
    1261: "scatter_atomics",
    1517: "row",
    1549: "sort sort_split sort_merge",
    1554: "scatter_bins",
    1730: "scatter_stores",
    1763: "scatter_sorted",
    1931: "scan",
    2297: "transpose loop",
    2386: "scatter_count scatter_allot scatter_order",
    2466: "scatter_pairwise",
}


@pytest.mark.parametrize("seed", [*range(8), *KERNELS_BY_SEED])
def test_agrees_with_xla_and_with_no_fusion(seed):
    verdict = judge(draw_program(seed), arch=None if seed % 4 else "sm_80")
    assert not verdict.fault, verdict.fault
    assert {"compared with XLA", "compared with hlokit unfused"} <= verdict.notes
    if DEVICE.name == "emulator":  # A GPU's own description, and cuBLAS, lead elsewhere.
        assert {f"kernel {name}" for name in KERNELS_BY_SEED.get(seed, "").split()} <= verdict.notes


def test_a_mistake_of_xla_inside_a_call_is_no_fault():
    """XLA merges two nested dynamic slices here, and loses the inner one's clamp."""
    verdict = judge(draw_program(908564), with_unfused=False)
    assert not verdict.fault, verdict.fault
    assert "compared with XLA" in verdict.notes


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
    program = draw_program(75)
    fault = judge(program, pipeline=broken).fault
    assert fault.startswith("differs from hlokit unfused")
    small, _ = shrink(program, fault, pipeline=broken)
    assert (len(small.block.steps), len(small.block.results)) == (1, 1)
    assert "stablehlo.subtract" in small.lowered("cuda").as_text()
