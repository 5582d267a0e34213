"""The search for the fastest plan within a budget, and the picture of where the memory goes."""

from itertools import combinations

import pytest
from matplotlib import pyplot

import offloadlab as ol
from tests.support.needs import corpus

FAMILIES = ["ethos-u55-128", "ethos-u65-256", "ethos-u85-256"]


@pytest.fixture(scope="module")
def graph():
    return ol.load(ol.examples.model())


@pytest.fixture(scope="module")
def person():
    return ol.load(corpus("vww_int8.tflite"))


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("target", FAMILIES)
def test_the_fastest_plan_that_fits_is_chosen_and_its_options_give_it_again(person, target):
    plan = ol.fit(person, target, ol.Budget(sram="60K"))
    fitting = [other.cost.npu_cycles for other in plan.tried.values() if other.cost.ram_bytes <= 61_440]
    assert plan.tried["as given"].cost.ram_bytes > 61_440 >= plan.cost.ram_bytes
    assert plan.cost.npu_cycles == min(fitting) < max(fitting)
    as_fast = [other.cost for other in plan.tried.values() if other.cost.npu_cycles == min(fitting)]
    assert plan.cost.ram_bytes == min(cost.ram_bytes for cost in as_fast)
    assert ol.partition(person, ol.target(target, **plan.targets[0].settings)).cost == plan.cost
    assert isinstance(plan, ol.Plan) and "over in SRAM" in plan._repr_mimebundle_()["text/html"]


def test_the_memory_system_and_the_pins_stay(graph):
    system = {"system_config": "Ethos_U65_High_End", "memory_mode": "Dedicated_Sram_256KB"}
    plan = ol.fit(graph, ol.target("ethos-u65-256", **system), ol.Budget(sram="1M"), host=[4])
    assert len(plan.tried) > 2
    for other in plan.tried.values():
        settings = other.targets[0].settings
        assert settings.items() >= system.items() and settings.get("arena_cache_size", 0) <= 256 * 1024
        assert other.operators[4].placement == "host"


def test_weights_in_sram_leave_less_for_the_tensors(person):
    target = ol.target("ethos-u55-128", memory_mode="Sram_Only")
    size = ol.partition(person, target).cost.ram_bytes - 10_000
    plan = ol.fit(person, target, ol.Budget(sram=size))
    assert plan.cost.ram_bytes <= size and "arena_cache_size" in plan.targets[0].settings


def test_a_plan_that_fits_as_given_is_kept(graph):
    plan = ol.fit(graph, "ethos-u55-128", ol.Budget(sram="1M"))
    assert plan.targets[0].settings == {} and "options as given" in plan.notes[0]


@pytest.mark.parametrize(
    ("options", "limits", "said"),
    [
        (
            {},
            {"sram": 3000},
            r"72 bytes over\. At its peak.*'stem'.*tensors at the peak would have to shrink",
        ),
        (
            {},
            {"flash": "20K"},
            r"bytes over\. The largest weights.*7 \(CONV_2D.*weights would have to shrink",
        ),
        ({}, {"fps": 100, "clock": "1MHz"}, r"at least 18\.01 ms over.*Most of the time.*faster clock"),
        ({"memory_mode": "Sram_Only"}, {"sram": "16K"}, r"the weights \(23,072 bytes\).*another memory"),
    ],
)
def test_if_nothing_fits_it_says_by_how_much_and_what_would_have_to_shrink(graph, options, limits, said):
    with pytest.raises(ol.LimitError, match=said):
        ol.fit(graph, ol.target("ethos-u55-128", **options), ol.Budget(**limits))


def test_what_cannot_be_fitted(graph):
    with pytest.raises(ol.TargetError, match="xnnpack gives no such figure"):
        ol.fit(graph, "xnnpack", ol.Budget(sram="1M"))
    with pytest.raises(ol.TargetError, match=r"nothing to fit.*float"):
        ol.fit(ol.load(ol.examples.model("float32")), "ethos-u55-128", ol.Budget(sram="1M"))
    with pytest.raises(ol.InputError, match="a budget"):
        ol.fit(graph, "ethos-u55-128", "512K")


@pytest.mark.parametrize("target", FAMILIES)
@pytest.mark.parametrize("optimise", ["Performance", "Size"])
def test_the_allocation_is_by_the_user_s_operators_and_fills_the_reported_sram(person, target, optimise):
    plan = ol.partition(person, ol.target(target, optimise=optimise))
    memory = plan.deployment.memory
    assert max(buffer.end for buffer in memory.within("SRAM")) == plan.cost.ram_bytes >= memory.peak().size
    for a, b in combinations(memory.buffers, 2):
        meet = a.memory == b.memory and a.first <= b.last and b.first <= a.last
        assert not meet or a.end <= b.start or b.end <= a.start, (a, b)
    written = [buffer for buffer in memory.buffers if buffer.kind == "tensor" and buffer.operator is not None]
    assert len(written) > 20
    for buffer in written:
        assert buffer.name == person.by_index[buffer.operator].output.name
        assert any(buffer.operator in running for running in memory.schedule[buffer.first : buffer.last + 1])


def test_the_plot_marks_the_peak_and_the_budget(graph):
    ax = ol.plot.arena(ol.compare(ol.partition(graph), budget=ol.Budget(sram="3K")))
    assert ax.get_title("left") == "SRAM: 4,048 bytes, with the peak at operator 5"
    lines = {line.get_label(): line for line in ax.lines}
    assert list(lines["budget: 3,072 bytes"].get_ydata()) == [3, 3]
    (five,) = (label.get_position()[0] for label in ax.get_xticklabels() if label.get_text() == "5")
    assert abs(lines["the peak"].get_xdata()[0] - five) < 0.5
    assert any("pointwise" in text.get_text() for text in ax.texts)


def test_the_plot_of_other_memories_and_of_none(graph):
    plan = ol.partition(graph, "ethos-u65-256")
    assert ol.plot.arena(plan, memory="DRAM").get_title("left").startswith("DRAM: 2,176 bytes")
    with pytest.raises(ol.InputError, match="DRAM and SRAM"):
        ol.plot.arena(plan, memory="flash")
    assert "No allocation" in ol.plot.arena(ol.partition(graph, "xnnpack")).texts[0].get_text()
