"""What every command does about its streams and the files that it is to write."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import offloadlab as ol
from offloadlab import cli
from tests.support.needs import need

MODEL = str(ol.examples.model())


@pytest.fixture
def full_disk():
    need(Path("/dev/full").exists(), "there is no /dev/full")
    return Path("/dev/full")


def help_into(stdout, **environment):
    command = [sys.executable, "-m", "offloadlab", "check", "--help"]
    return subprocess.run(
        command, stdout=stdout, stderr=subprocess.PIPE, text=True, env=os.environ | environment
    )


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_full_disk_is_one_message(full_disk, unbuffered):
    with full_disk.open("w") as stdout:
        done = help_into(stdout, PYTHONUNBUFFERED=unbuffered)
    message = "offloadlab: Cannot write to standard output: No space left on device.\n"
    assert (done.returncode, done.stderr) == (2, message)


def test_a_reader_that_has_gone_is_no_verdict_and_needs_no_message():
    reading, writing = os.pipe()
    os.close(reading)
    done = help_into(writing)
    os.close(writing)
    assert (done.returncode, done.stderr) == (2, "")


def test_an_ascii_terminal_gets_escapes():
    done = help_into(subprocess.PIPE, PYTHONIOENCODING="ascii")
    assert done.returncode == 0 and r"\xd7" in done.stdout


def test_control_characters_in_file_names_are_shown_as_escapes(tmp_path, capsys):
    name, shown = "a\x1b[2J\r\nb", r"a\x1b[2J\r\nb"
    assert cli.main(["check", str(tmp_path / name)]) == 2
    assert cli.main(["check", "--target", "xnnpack", "--json", str(tmp_path / name)]) == 0
    with pytest.raises(SystemExit):
        cli.main(["targets", name, name])
    printed = capsys.readouterr()
    assert shown in printed.out and printed.err.count(shown) >= 2
    assert "\x1b" not in printed.out + printed.err


@pytest.mark.parametrize("name", ["file/below.csv", "long" * 100])
def test_a_table_that_cannot_be_written_is_found_before_the_sweep(name, tmp_path, capsys):
    (tmp_path / "file").touch()
    assert cli.main(["sweep", MODEL, "--target", "xnnpack", "--csv", str(tmp_path / name)]) == 2
    printed = capsys.readouterr()
    assert "Cannot write" in printed.err and not printed.out


def test_a_sweep_is_printed_though_the_disk_is_full(full_disk, capsys):
    assert cli.main(["sweep", MODEL, "--target", "xnnpack", "--csv", str(full_disk)]) == 2
    printed = capsys.readouterr()
    assert "No space left" in printed.err and "digits_int8.tflite" in printed.out


@pytest.mark.parametrize(
    ("name", "offer"),
    [("Ethos_U55_128", "ethos-u55-128"), ("ethos-u95-256", ""), ("ethos-n77", ""), ("rknn", "")],
)
def test_a_slip_is_corrected_but_another_chip_is_never_offered(name, offer, capsys):
    assert cli.main(["check", "--target", name]) == 2
    assert capsys.readouterr().err.partition("Did you mean ")[2].partition("?")[0] == offer
