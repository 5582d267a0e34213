"""TOSA graphs on the Ethos-U targets. Vela and the simulator on one side, our reference on the other."""

from dataclasses import replace

import numpy as np
import pytest

import offloadlab as ol
from offloadlab.backends.ethos_u.configurations import ACCELERATORS
from offloadlab.formats import tosa
from offloadlab.ir import collect
from tests.support.tosa_files import (
    CASES,
    const,
    conv,
    file,
    op,
    pad,
    rescale,
    shape,
    table,
    tensor,
    transpose,
    widened,
)

U55, U85 = "ethos-u55-128", "ethos-u85-256"


def checked(data, target=U55, **options):
    return ol.compare(ol.partition(ol.load(data), target, **options))


def residual():
    x = tensor((1, 8, 8, 4), name='an "odd", name')
    first = conv(x)
    total = op("ADD", widened(first), widened(conv(table(first), seed=1)))
    return rescale(total, 41)


@pytest.mark.parametrize("name", CASES)
def test_each_operator_is_exact_on_a_u85(name):
    result = checked(file(CASES[name]()), U85)
    assert result.verdict == "exact", result.answer


@pytest.mark.parametrize("target", ACCELERATORS)
def test_a_graph_is_checked_operator_by_operator_on_every_target(target):
    result = checked(file(residual()), target)
    assert result.verdict == "exact" and len(result.coverage.compared) == len(result.operators)
    assert len({operator.probe for operator in result.operators}) >= 3
    cost = result.plan.cost
    assert sum(cost.cycles.values()) == cost.npu_cycles > 0 and cost.ram_bytes and cost.file_bytes


def test_one_step_is_a_mismatch_at_its_operator():
    plan = ol.partition(ol.load(file(residual())), U55)
    index = next(row.index for row in plan.operators if row.op == "TABLE")
    result = ol.compare(ol.inject(plan, index, lambda y: y + 1))
    assert result.verdict == "mismatch" and index in [operator.index for operator in result.culprits]


def test_what_vela_cannot_compile_is_named_and_the_rest_is_checked():
    first = conv(tensor((1, 6, 6, 3)))
    data = file(conv(op("BITWISE_NOT", first), seed=1))
    result = checked(data)
    (row,) = result.plan.failing_rows
    assert (result.verdict, row.op, len(result.coverage.compared)) == ("unchecked", "BITWISE_NOT", 4)
    assert "Vela cannot compile this graph" in result.answer
    assert checked(data, host=[row.index]).passed


def test_floats_are_refused_with_their_reason():
    (row,) = ol.partition(ol.load(file(op("EXP", tensor((2, 3), "float32")))), U85).failing_rows
    assert "floats" in row.reasons[0].message


def test_an_overflow_is_a_mismatch_at_its_operator_even_if_gaps_are_allowed():
    graph = ol.load(file(rescale(table(tensor((1, 64))), 7)))
    result = ol.compare(ol.partition(graph, U55), allow_unchecked=True)
    assert (result.verdict, [operator.op for operator in result.culprits]) == ("mismatch", ["RESCALE"])
    assert "unpredictable" in result.answer and result.to_dict()["verdict"] == "mismatch"
    assert "it overflows" in ol.draw(result).svg and "NaN" not in ol.show.operators(result)._repr_html_()


def _sliced():
    x = conv(tensor((1, 6, 6, 3)))
    piece = op("SLICE", x, shape(0, 1, 0, 0), shape(1, 5, 5, 8), sizes=(1, 5, 5, 8))
    return rescale(op("MAXIMUM", widened(piece), rescale(piece, 21, "int32")), 40)


def _lost_output():
    first = transpose(conv(tensor((1, 6, 5, 3))), 0, 3, 1, 2)
    return first, conv(transpose(first, 0, 2, 3, 1), seed=1)


FAULTS = {
    "strides of the unpadded": lambda: [
        pad(table(transpose(tensor((1, 4, 6, 6)), 0, 2, 3, 1)), 0, 0, 1, 1, 1, 1, 0, 0)
    ],
    "wrong place in the padded": lambda: [
        pad(rescale(tensor((1, 5, 2, 16), "int32"), 31), 0, 0, 0, 2, 2, 0, 0, 0)
    ],
    "shape of the whole tensor": lambda: [_sliced()],
    "saturates, where TOSA": lambda: [CASES["cast down"]()],
    "has not been confirmed": lambda: [
        op("MUL", tensor((1, 8), "int32"), const([[2**30] * 8], "int32"), const(0))
    ],
    "is lost": _lost_output,
}


@pytest.mark.parametrize("words", FAULTS)
def test_each_known_fault_is_found_and_named(words):
    result = checked(file(*FAULTS[words]()))
    assert result.verdict == "mismatch" and words in result.answer, result.answer


def test_a_command_that_cannot_run_is_a_mismatch_that_names_its_operator():
    image = conv(tensor((1, 16, 16, 4)), 4)
    result = checked(file(pad(table(transpose(image, 0, 3, 1, 2)), 0, 0, 0, 0, 1, 1, 1, 1)), U85)
    assert result.verdict == "mismatch", result.answer
    assert "(TABLE), Vela makes a command that cannot run" in result.answer
    assert result.answer.count("weight stream") == 1


def test_options_reach_vela_and_those_for_tflite_are_refused():
    graph = ol.load(file(residual()))
    shared, dedicated = (
        ol.partition(graph, ol.target(U55, memory_mode=m)) for m in ("Shared_Sram", "Sram_Only")
    )
    assert (
        dedicated.cost.ram_bytes > dedicated.cost.sram_bytes
        and shared.cost.ram_bytes == shared.cost.sram_bytes
    )
    with pytest.raises(ol.TargetError, match="for TFLite"):
        ol.partition(graph, ol.target(U55, ignore_ops="ADD"))
    with pytest.raises(ol.TargetError, match="this one is TOSA"):
        ol.partition(graph, "xnnpack")


def test_an_operator_that_nothing_reads_is_no_gap():
    x = tensor((1, 4, 4, 3))
    both = collect([conv(x), table(x)])
    result = checked(tosa.write(replace(both, outputs=both.outputs[:1])))
    assert result.verdict == "exact" and result.operators[-1].reasons[0].rule == "removed"


def test_a_bool_comes_back_as_0_or_1():
    plan = ol.partition(ol.load(file(CASES["greater_equal"]())), U85)
    (mask,) = ol.run(plan, ol.examples.random_dataset(plan.graph, 1))
    assert set(np.unique(mask.view(np.uint8))) == {0, 1}
