"""Targets of other people's packages and files work wherever a built-in one does."""

import json
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import cli, ops
from tests.support import outside_backend

MODEL = str(ol.examples.model())


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder into which pip has installed a wheel that offers two targets, one of them broken."""
    folder = tmp_path_factory.mktemp("acme")
    wheel, about = folder / "acme_npu-1.0-py3-none-any.whl", "acme_npu-1.0.dist-info"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.write(outside_backend.__file__, "acme_npu/__init__.py")
        archive.writestr(f"{about}/METADATA", "Metadata-Version: 2.1\nName: acme-npu\nVersion: 1.0\n")
        archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        offers = "acme = acme_npu:Acme\nacme-old = acme_gone:Acme\nxnnpack = acme_npu:Acme"
        archive.writestr(f"{about}/entry_points.txt", f"[offloadlab.targets]\n{offers}\n")
        archive.writestr(f"{about}/RECORD", "")
    install = ["pip", "install", "-q", "--no-index", "--no-compile", "--target", folder / "site", wheel]
    subprocess.run([sys.executable, "-m", *install], check=True, capture_output=True)
    return folder / "site"


@pytest.fixture
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)


@pytest.fixture
def in_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return shutil.copy(outside_backend.__file__, tmp_path / "npu.py")


@pytest.mark.parametrize("name", ["acme", "acme_npu:Acme", "npu.py:Acme", "npu:Acme"])
def test_check_takes_each_form_of_name_with_options_and_a_baseline(installed, in_a_file, name, capsys):
    assert cli.main(["check", MODEL, "--target", name, "--json", "good.json"]) == 0
    printed = capsys.readouterr().out
    assert "Acme has no SOFTMAX" in printed and "Acme was asked." in printed and "NPU cycles" in printed
    fewer = ["--option", "pools=false", "--baseline", "good.json", "--json", "fewer.json"]
    assert cli.main(["check", MODEL, "--target", name, *fewer]) == 1
    assert "MAX_POOL_2D" in capsys.readouterr().out.partition("worse:")[2]
    (target,) = json.loads((in_a_file.parent / "fewer.json").read_text())["targets"]
    assert (target["options"], target["engine"]["name"]) == ({"pools": False}, "Acme's library")


def test_a_broken_package_hides_no_other_target_and_none_replaces_a_built_in_one(installed, capsys):
    assert cli.main(["targets"]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "acme engine: Acme's library 3.1 (evidence: library) options: offset, pools" in printed
    assert "acme-old not available: The target acme-old cannot be made. ModuleNotFoundError" in printed
    assert ol.target("xnnpack").name == "xnnpack"


def test_a_sweep_takes_them_by_name_and_as_objects(installed, in_a_file):
    table = ol.sweep(MODEL, ["acme", "npu.py:rules", ol.target("npu.py:Acme")], {"offset": ["0", "4"]})
    assert table["verdict"].tolist() == ["exact", "mismatch", "mismatch", "exact"]


def test_the_explorer_offers_installed_targets_and_takes_a_file(installed, in_a_file):
    from offloadlab.views.widgets.explorer.content import choices
    from offloadlab.views.widgets.explorer.experiment import experiment_of

    first = experiment_of(MODEL, None, "xnnpack")
    assert "acme" in choices(first)["targets"]
    other = first.with_target("npu.py:rules")
    assert other.with_target(choices(other)["target"]).result.verdict == "mismatch"


def test_a_reproduction_script_runs_the_target_from_another_folder(in_a_file, tmp_path):
    plan = ol.partition(ol.load(MODEL), ol.target("npu.py:Acme", offset="4"))
    folder = ol.reduce(ol.compare(plan)).save(tmp_path / "case")

    def reproduce():
        return subprocess.run([sys.executable, "reproduce.py"], cwd=folder, capture_output=True, text=True)

    failing = reproduce()
    assert failing.returncode == 1 and "MAX_POOL_2D) adds error" in failing.stdout
    in_a_file.write_text(in_a_file.read_text().replace("+ offset)", "+ 0)"))
    assert reproduce().returncode == 0
    assert ol.compare(ol.partition(plan.graph, ol.target("npu.py:Acme", offset=4))).passed


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("absent.py:npu", {}, "Cannot read the target's file .*absent.py: No such file"),
        ("npu.py", {}, "as in npu.py:my_npu"),
        ("npu.py:", {}, "MODULE:NAME or FILE.py:NAME"),
        ("npu.py:Acne", {}, "defines no Acne. Did you mean Acme?"),
        ("npu.py:np", {}, "must be a target, or a function that makes one, not module"),
        ("npu.py:Library", {"offset": 1}, "must return a target, such as an ol.Target, not Library"),
        ("npu.py:Acme", {"offset": "far"}, "offset takes a whole number, not 'far'"),
        ("npu.py:rules", {"offset": 1}, "It takes no options"),
        ("no_such_module:npu", {}, "No module named 'no_such_module'"),
        ("raises.py:npu", {}, r"ZeroDivisionError at .*raises.py, line 2"),
    ],
)
def test_what_is_wrong_with_a_name_is_said(in_a_file, name, options, message):
    in_a_file.with_name("raises.py").write_text("\n1 / 0\n")
    with pytest.raises(ol.TargetError, match=message):
        ol.target(name, **options)


def test_a_toolchain_gets_its_own_regions_unless_they_cannot_run():
    class Fixed(ol.backend.Toolchain):
        name = "fixed"

        def __init__(self, groups):
            self.groups = groups

        def place(self, graph):
            return ol.backend.Placement(self.groups)

    graph = ol.graph(ops.relu(ops.tanh(ops.relu(ol.input("x", (4,))))))
    assert [row.region for row in ol.partition(graph, Fixed([[0], [1, 2]])).operators] == [0, 1, 1]
    with pytest.raises(ol.TargetError, match="cycle"):
        ol.partition(graph, Fixed([[0, 2]]))
    with pytest.raises(ol.TargetError, match="a list of operator indices for each region"):
        ol.partition(graph, Fixed([0, 1]))
    with pytest.raises(ol.TargetError, match="acme takes TFLite models, and this one is ONNX"):
        ol.partition(ol.load(ol.examples.model("onnx")), outside_backend.Acme())
    with pytest.raises(ol.TargetError, match="must return a list of arrays, not ndarray"):
        ol.backend.Executable(lambda inputs: inputs[0]).run([np.zeros(1)])
