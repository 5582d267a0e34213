import offloadlab as ol
from offloadlab import ops
from offloadlab.views import processor
from offloadlab.views.terminal import result_text
from tests.support.views import relu_target


def test_a_long_reason_is_given_once_and_no_line_is_wide():
    y = ol.input("x", (1, 8), "float32")
    for _ in range(20):
        y = ops.relu(ops.sin(y))
    result = ol.compare(ol.partition(ol.graph(y), relu_target())).to_dict()
    for row in result["operators"][::2]:
        row["reasons"] = ["the unique start, " + "and so on " * 25]
    text = result_text(result)
    lines = text.split("\n")
    assert max(map(len, lines)) <= 110
    assert (text.count("the unique start"), text.count("see [1]")) == (1, 20)
    assert "At 0, 2, 4," in " ".join(text.split())
    assert lines[0] == lines[-1] == result["answer"][0]
    assert processor.description() in " ".join(text.split())


def test_only_a_model_that_host_operators_split_is_pointed_to_fix():
    graph = ol.load(ol.examples.model())
    split, whole = (ol.compare(ol.partition(graph, name)).to_dict() for name in ("ethos-n78", "xnnpack"))
    assert "offloadlab fix" in result_text(split) and "offloadlab fix" not in result_text(whole)


def test_processors_are_named_with_their_vector_extensions():
    x86 = "processor\t: 0\nmodel name\t: Chip 9\nflags\t\t: fpu avx2 smep avx512_vnni\n\nprocessor\t: 1\n"
    arm = "processor\t: 0\nFeatures\t: fp asimd aes i8mm\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c\n"
    assert processor.from_cpuinfo(x86) == ("Chip 9", ["avx2", "avx512_vnni"])
    assert processor.from_cpuinfo(arm) == ("Arm part 0xd0c of implementer 0x41", ["asimd", "i8mm"])
