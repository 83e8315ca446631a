"""Makes a program that fails as small as it can, while it fails in the same way."""

from dataclasses import replace

from oracles import XLA_REFUSALS, judge, step_by_step_in_xla
from program import Block


def _pruned(program, results, inputs):
    """With only the steps that lead from the inputs to the results."""
    needed, steps = set(results), []
    for step in reversed(program.block.steps):
        if any(each in needed and each not in inputs for each in step.results):
            steps.insert(0, step)
            needed.update(step.operands)
    made = {each for step in steps for each in step.results}
    parameters = tuple(each for each in inputs if each in needed and each not in made)
    return replace(program, block=Block(parameters, tuple(steps), tuple(results)), inputs=inputs)


def _smaller(program):
    """Programs with fewer results, with later steps cut off, or with earlier ones replaced by what they give."""
    results, inputs = program.block.results, program.inputs
    made = [each for step in program.block.steps for each in step.results]
    if program.donated:
        yield replace(program, donated=frozenset())
    for value in results if len(results) > 1 else ():
        yield _pruned(program, [value], inputs)
    for number in range(len(results)) if len(results) > 2 else ():
        yield _pruned(program, results[:number] + results[number + 1 :], inputs)
    for value in made:
        if value not in results:
            yield _pruned(program, [value], inputs)
    try:
        arrays = dict(zip(made, step_by_step_in_xla(_pruned(program, made, inputs)), strict=True))
    except XLA_REFUSALS:
        return
    for step in reversed(program.block.steps):
        if not set(step.results) & set(results):
            yield _pruned(program, results, inputs | {each: arrays[each] for each in step.results})


def shrink(program, fault, **options):
    """Gives the small program and its fault. The options are `judge`'s."""
    kind = fault.partition("\n")[0]
    for candidate in _smaller(program):
        found = judge(candidate, **options).fault
        if found and found.partition("\n")[0] == kind:
            return shrink(candidate, found, **options)
    return program, fault
