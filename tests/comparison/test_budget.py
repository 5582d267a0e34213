"""What a board needs, and a plan against what it has."""

import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

import offloadlab as ol
from offloadlab.cli import main
from offloadlab.partitioning import Cost
from tests.support.vela_command import run_vela, summary_in

FAMILIES = ["ethos-u55-128", "ethos-u65-256", "ethos-u85-256"]
ON_CHIP_FLASH = """
[System_Config.Mine]
core_clock=100e6
axi0_port=Sram
axi1_port=OnChipFlash
Sram_clock_scale=1.0
OnChipFlash_clock_scale=0.5
[Memory_Mode.Split]
const_mem_area=Axi1
arena_mem_area=Axi0
cache_mem_area=Axi0
[Memory_Mode.Together]
const_mem_area=Axi0
arena_mem_area=Axi0
cache_mem_area=Axi0
"""


@pytest.fixture(scope="module")
def graph():
    return ol.load(ol.examples.model())


@pytest.fixture(scope="module")
def plan(graph):
    return ol.partition(graph, "ethos-u55-128")


def on(graph, name="ethos-u55-128", host=(), **options):
    return ol.partition(graph, ol.target(name, **options), host=host)


@pytest.mark.parametrize("target", FAMILIES)
def test_the_figures_are_those_of_the_vela_command_s_file(graph, target, tmp_path):
    written = run_vela(ol.examples.model(), tmp_path, accelerator=target)
    said, cost = summary_in(tmp_path), on(graph, target).cost
    assert cost.file_bytes == written.stat().st_size
    assert cost.ram_bytes == 1024 * float(said["sram_memory_used"])
    assert cost.npu_ms == pytest.approx(1000 * float(said["inference_time"]), rel=1e-4)


def test_flash_has_the_weights_of_host_operators(graph, plan):
    cost = on(graph, ignore_ops="CONV_2D").cost
    weights = sum(node.input(1).type.nbytes for node in graph.nodes if node.label == "CONV_2D")
    assert cost.flash_bytes < plan.cost.flash_bytes / 2 and cost.file_bytes > cost.flash_bytes + weights


def test_weights_count_as_sram_only_where_they_lie_there(graph, tmp_path):
    cost = on(graph, memory_mode="Sram_Only").cost
    assert (cost.sram_bytes, cost.ram_bytes) == (3072, 26_144)
    (config := tmp_path / "mine.ini").write_text(ON_CHIP_FLASH)
    split, together = (
        on(graph, config=config, system_config="Mine", memory_mode=mode).cost
        for mode in ("Split", "Together")
    )
    assert split.ram_bytes == split.sram_bytes and split.npu_ms == pytest.approx(split.npu_cycles / 100e3)
    assert together.ram_bytes == together.sram_bytes + together.flash_bytes


def test_a_plan_over_its_arena_cache_size_says_so(graph):
    assert "over the arena_cache_size of 2,000 bytes, by 1,072" in on(graph, arena_cache_size=2000).alerts[0]
    assert not on(graph, arena_cache_size=3072).alerts


def test_a_pinned_plan_counts_what_stays_alive_across_the_host_operator(graph):
    # The residual's operand waits while operators 1 and 2 run, and no one region holds all three tensors.
    pinned = on(graph, host=[1, 2], optimise="Size")
    by_region = pinned.targets[0].engine.cost(pinned.regions[:1])
    assert by_region.sram_bytes < 3 * 1024 <= pinned.cost.ram_bytes
    assert [row.index for row in pinned.host_rows] == [1, 2, 6] and ol.compare(pinned).passed


@pytest.mark.parametrize(
    ("typed", "size"),
    [
        *((text, 524_288) for text in ("512K", "512 KiB", "512kb", " 512 kB ", "0.5M", "0x80000", "524,288")),
        *((text, 2 * 1024**2) for text in ("2MB", "2 MiB", "16Mbit", "2097152 bytes", 2097152, 2097152.0)),
    ],
)
def test_sizes_are_read_as_people_type_them(typed, size):
    assert ol.Budget(sram=typed, flash=typed) == ol.Budget(size, size)


@given(st.integers(1, 2**40), st.sampled_from(["{}", "{:,}", "{:_}", "{:#x}", "{} B"]))
def test_a_number_of_bytes_stays_exact(size, form):
    assert ol.Budget(sram=form.format(size)).sram == size


@pytest.mark.parametrize("typed", ["400MHz", "400 mhz", "400M", "0.4 GHz", "400e6", 400e6])
def test_clocks(typed):
    assert ol.Budget(clock=typed).clock == 400e6


@pytest.mark.parametrize(
    ("limits", "said"),
    [
        *(
            ({"sram": size}, "size such as")
            for size in ("", "lots", "1,5M", "-1K", 0, True, "2MHz", "1.5", 0.5)
        ),
        ({"flash": "16Mb"}, "bits or bytes"),
        ({"flash": float("nan")}, "size such as"),
        *(({"fps": rate}, "above 0") for rate in (0, "fast", float("inf"))),
        ({"clock": 400}, "Did you mean 400MHz"),
    ],
)
def test_what_cannot_be_read_is_refused(limits, said):
    with pytest.raises(ol.InputError, match=said):
        ol.Budget(**limits)


@pytest.mark.parametrize("limit", ["sram", "flash"])
def test_one_byte_decides(plan, limit):
    need = plan.cost.ram_bytes if limit == "sram" else plan.cost.file_bytes
    met, missed = (ol.compare(plan, budget=ol.Budget(**{limit: size})) for size in (need, need - 1))
    assert (met.passed, missed.passed, missed.verdict) == (True, False, "exact")
    line = missed.answer.split("\n")[1]
    assert f"{need - 1:,} bytes" in line and f"{need:,} bytes" in line and line.endswith("1 byte over.")
    assert missed.to_dict()["budget"]["limits"] == [
        {"name": limit, "allowed": need - 1, "needed": need, "margin": -1, "met": False}
    ]
    assert "The largest weights are those of operators 7 (CONV_2D" in missed.answer
    assert ("At its peak, during operator 5, SRAM holds 'pointwise'" in missed.answer) == (limit == "sram")


def test_time_follows_the_clock_and_is_a_lower_bound_beside_host_operators(graph, plan):
    fps = 1e6 / plan.cost.npu_cycles
    met, missed = (ol.compare(plan, budget=ol.Budget(fps=fps, clock=hz)) for hz in ("1.01MHz", "0.99MHz"))
    assert (met.passed, missed.passed) == (True, False)
    assert (
        "at least 27.73 ms at 1.01 MHz" in met.answer
        and "1 host operator, whose time is unknown" in met.answer
    )
    assert met.to_dict()["cost"]["npu_ms"] == pytest.approx(plan.cost.npu_cycles / 1010)
    assert "at least" not in ol.compare(on(graph, "ethos-u85-256"), budget=ol.Budget(fps=1)).answer


@pytest.mark.parametrize("limit", [{"sram": "1G"}, {"flash": "1G"}, {"fps": 1}, {"clock": "1GHz"}])
def test_a_figure_that_the_target_lacks_is_an_error(graph, limit):
    with pytest.raises(ol.TargetError, match="xnnpack gives no such figure"):
        ol.compare(ol.partition(graph, "xnnpack"), budget=ol.Budget(**limit))


def test_a_plan_that_is_no_one_file_has_no_figure_for_a_board(plan):
    with pytest.raises(ol.TargetError, match="compiled one by one"):
        ol.compare(ol.pack_io(plan), budget=ol.Budget(sram="1G"))
    assert "at least 4.0 KiB of SRAM" in ol.pack_io(plan)._repr_mimebundle_()["text/html"]


def test_the_cost_alone_is_enough(plan):
    cost = Cost(1000, ram_bytes=500, file_bytes=700, npu_ms=2.0)
    bare = dataclasses.replace(plan, whole=dataclasses.replace(plan.whole, cost=cost, deployment=None))
    assert ol.compare(bare, budget=ol.Budget(500, 700, 500)).passed
    assert not ol.compare(bare, budget=ol.Budget(499, 699, 501)).passed


def test_the_command_opens_with_each_limit_and_exits_with_1(capsys):
    check = ["check", str(ol.examples.model())]
    assert main([*check, "--sram", "3K", "--flash", "2MB", "--fps", "15", "--clock", "400MHz"]) == 1
    lines = capsys.readouterr().out.split("\n")
    assert [line.split()[0] for line in lines[:4]] == ["Not", "SRAM:", "Flash:", "Time:"]
    cost = "at least 0.07002 ms at 400 MHz, 4,048 bytes of SRAM, 28,048 bytes of flash"
    assert cost in " ".join(" ".join(lines).split())
    assert main([*check, "--sram", "3K", "--fit"]) == 0
    assert main([*check, "--sram", "2K", "--fit"]) == 1
    assert main([*check, "--sram", "3K", "--target", "xnnpack"]) == main([*check, "--sram", "much"]) == 2


def test_baselines_go_by_the_true_figures_and_older_ones_by_vela_s(graph, plan):
    before, after = (ol.compare(p).to_dict() for p in (plan, on(graph, memory_mode="Sram_Only")))
    assert ol.regressions(after, before).worse == ("SRAM bytes went from 4,048 to 26,144 (+545.8%).",)
    slower = ol.compare(plan, budget=ol.Budget(clock="250MHz"))
    assert ol.regressions(slower, before).worse == ("NPU milliseconds went from 0.056 to 0.112 (+100.0%).",)
    for key in ("ram_bytes", "file_bytes", "npu_ms"):
        del after["cost"][key]
    assert "SRAM bytes went from 3,072 to 4,048 (+31.8%)." in ol.regressions(before, after).worse


def test_a_pinned_plan_holds_against_a_baseline_that_added_up_its_regions(graph):
    result = ol.compare(on(graph, host=[1, 2]))
    older = result.to_dict() | {"cost": {"npu_cycles": 1, "sram_bytes": 1, "flash_bytes": 1}}
    changes = ol.regressions(result, older)
    assert changes.passed and "region by region" in changes.other[0]


def test_a_sweep_has_the_true_figures():
    (row,) = ol.sweep(ol.examples.model(), "ethos-u55-128", {"memory_mode": "Sram_Only"}).itertuples()
    assert (row.ram_bytes, row.file_bytes, row.npu_ms) == (26_144, 27_952, pytest.approx(0.03023))
