import ast
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

from offloadlab.base.errors import InputError, SetupError, WorkerError
from offloadlab.workers.device import Device
from offloadlab.workers.program import CHILD, Program
from offloadlab.workers.worker import RefusalError, worker
from tests.support import unruly
from tests.support.devices import eventually

UNRULY = Program("Unruly", Path(unruly.__file__), "numpy", "Install it.")


@pytest.fixture(params=["local", "remote", "tracker"])
def device(request):
    return Device() if request.param == "local" else request.getfixturevalue(request.param)


def ended(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_nothing_is_left(note):
    server, supervisor, temporary = note.read_text().split()
    eventually(lambda: ended(server) and ended(supervisor))
    assert not Path(temporary).parent.exists()


def run_script(body, device=None, **options):
    prelude = (
        "from pathlib import PosixPath\nfrom offloadlab.workers.worker import *\n"
        f"unruly = worker(Program('Unruly', {UNRULY.source!r}, 'numpy', ''), {device!r})\n"
    )
    return subprocess.Popen([sys.executable, "-c", prelude + body], text=True, **options)


def test_large_arrays_cross_whatever_the_runtime_prints(device):
    array = np.arange(3_000_000, dtype=np.int32)
    assert worker(UNRULY, device).call("chatter") == ""
    assert np.array_equal(worker(UNRULY, device).call("echo", value=array), array)


def test_the_worker_runs_where_the_device_says(device):
    assert bool(worker(UNRULY, device).call("variable", name="SSH_ORIGINAL_COMMAND")) == (
        device.connection_type == "remote"
    )
    owner = psutil.Process(worker(UNRULY, device).call("pid")).parent().ppid()
    assert (owner == os.getpid()) == (device.connection_type == "local")


def test_an_exception_is_quoted_and_the_worker_lives_on():
    before = worker(UNRULY).call("pid")
    with pytest.raises(RefusalError, match=r"Unruly failed: bad thing\..*\n  the detail") as caught:
        worker(UNRULY).call("fail")
    assert caught.value.reason == "bad thing"
    with pytest.raises(RefusalError):
        worker(UNRULY).call("leave")
    assert worker(UNRULY).call("pid") == before


def test_a_crash_names_its_signal_and_objects_come_back(device):
    adder = worker(UNRULY, device).create("Adder", amount=2)
    with pytest.raises(WorkerError, match=r"(?s)was killed by SIGSEGV.*last words$") as caught:
        worker(UNRULY, device).call("crash", signal=signal.SIGSEGV)
    assert len(str(caught.value)) < 400
    assert adder.call("add", value=3) == 5


def test_a_worker_killed_while_idle_is_replaced_without_an_error():
    adder = worker(UNRULY).create("Adder", amount=2)
    server = psutil.Process(worker(UNRULY).call("pid"))
    supervisor = server.parent()
    supervisor.kill()
    eventually(lambda: ended(supervisor.pid) and ended(server.pid))
    assert adder.call("add", value=3) == 5


def test_a_hang_names_the_time_limit(device, monkeypatch, tmp_path):
    adder = worker(UNRULY, device).create("Adder", amount=2)
    with monkeypatch.context() as patch:
        patch.setenv("OFFLOADLAB_WORKER_TIMEOUT", "0.7")
        with pytest.raises(WorkerError, match=r"time limit of 0\.7 s .*OFFLOADLAB_WORKER_TIMEOUT"):
            worker(UNRULY, device).call("hang", note=str(tmp_path / "note"))
    assert_nothing_is_left(tmp_path / "note")
    assert adder.call("add", value=3) == 5


@pytest.mark.parametrize("text", ["soon", "0", "-1", "nan"])
def test_a_meaningless_time_limit_is_refused(text, monkeypatch):
    monkeypatch.setenv("OFFLOADLAB_WORKER_TIMEOUT", text)
    with pytest.raises(InputError, match="positive number of seconds"):
        worker(UNRULY).call("pid")


def test_objects_are_released_with_their_handles():
    before = worker(UNRULY).call("living")
    adders = [worker(UNRULY).create("Adder", amount=n) for n in range(3)]
    assert worker(UNRULY).call("living") == before + 3
    del adders[1:]
    assert worker(UNRULY).call("living") == before + 1


def test_an_interrupt_stops_the_call_and_leaves_the_worker_usable(device, tmp_path):
    adder, note = worker(UNRULY, device).create("Adder", amount=2), tmp_path / "note"

    def interrupt():
        eventually(note.exists)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        worker(UNRULY, device).call("hang", note=str(note))
    signal.signal(signal.SIGINT, previous)
    assert_nothing_is_left(note)
    assert adder.call("add", value=3) == 5


def test_threads_get_their_own_answers():
    def add(n):
        return worker(UNRULY).create("Adder", amount=n).call("add", value=np.zeros(50_000))

    with ThreadPoolExecutor(8) as pool:
        assert [set(result) for result in pool.map(add, range(64))] == [{n} for n in range(64)]


def test_a_fork_gets_its_own_worker_and_leaves_the_parents_alone():
    script = """
import os, sys
adder, first = unruly.create("Adder", amount=2), unruly.call("pid")
if not os.fork():
    print(adder.call("add", value=1), unruly.call("pid") == first)
    sys.exit()
os.wait()
print(adder.call("add", value=2), unruly.call("pid") == first)
"""
    assert run_script(script, stdout=subprocess.PIPE).communicate()[0] == "3 False\n4 True\n"


def test_nothing_outlives_a_client_that_is_killed_while_the_worker_is_busy(device, tmp_path):
    note = tmp_path / "note"
    with run_script(f"unruly.call('hang', note={str(note)!r})", device) as client:
        eventually(note.exists, 60)
        assert Path(note.read_text().split()[2]).exists()
        client.kill()
    assert_nothing_is_left(note)


def test_files_in_the_working_folder_do_not_shadow_modules(tmp_path, monkeypatch):
    (tmp_path / "numpy.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    assert worker(replace(UNRULY, name="Elsewhere")).call("echo", value=1) == 1


def test_a_missing_runtime_is_reported_with_its_remedy(tmp_path):
    (tmp_path / "program.py").write_text("import absent_runtime")
    with pytest.raises(SetupError, match=r"absent_runtime.*Install it\."):
        worker(replace(UNRULY, source=tmp_path / "program.py")).call("anything")


@pytest.mark.parametrize(
    "source", sorted([*CHILD.glob("*.py"), *CHILD.parents[1].rglob("*child.py")]), ids=lambda path: path.name
)
def test_what_is_sent_to_a_device_does_not_import_offloadlab(source):
    imports = [
        n for n in ast.walk(ast.parse(source.read_text())) if isinstance(n, ast.Import | ast.ImportFrom)
    ]
    assert not [text for text in map(ast.unparse, imports) if "offloadlab" in text or "from ." in text]
