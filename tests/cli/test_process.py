"""The command as a process: its streams, signals and threads."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support import graphs
from tests.support.data import DETECTOR

COMMAND = [sys.executable, "-m", "fusedsl", "apply", str(DETECTOR)]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and SIGHUP")


@pytest.mark.parametrize("redirection", [">&-", "2>&-", ">/dev/full"])
def test_the_status_says_whether_a_model_was_written(tmp_path, redirection):
    words = ["sh", "-c", f'"$@" {redirection}', "sh", *COMMAND, "-o", tmp_path / "o.pb"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert (done.returncode, (tmp_path / "o.pb").exists()) == (0, True)
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_failure_stays_one_when_nobody_reads_it(flags):
    reader, writer = os.pipe()
    os.close(reader)
    words = [*COMMAND, "--dry-run", "--require", "GeluErf", *flags]
    assert subprocess.run(words, stdout=writer, stderr=subprocess.DEVNULL).returncode == 1
    os.close(writer)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_the_write_leaves_nothing(tmp_path, number):
    program = f"""
import os, signal
from fusedsl.cli.main import run
signal.signal({number:d}, signal.default_int_handler if {number:d} == signal.SIGINT else signal.SIG_DFL)
os.replace = lambda *paths: signal.raise_signal({number:d})
run()"""
    words = [sys.executable, "-B", "-c", program, *COMMAND[3:], "-o", tmp_path / "o.pb"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert (done.returncode > 2, "Traceback" in done.stderr) == (True, False)
    assert list(tmp_path.iterdir()) == []


def test_threads_may_race_to_import_tensorflow():
    graph = graphs.build("x = Const([1.0])\ny = Mul(x, Sigmoid(x))")
    program = """
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import fusedsl
from fusedsl.hosts import registry
graph = registry.from_bytes(sys.stdin.buffer.read(), Path("m")).proto
verify = lambda _: len(fusedsl.apply(fusedsl.load_rules(), graph, verify=True).checks)
print(*ThreadPoolExecutor(2).map(verify, range(2)))"""
    done = subprocess.run(
        [sys.executable, "-c", program], input=graph.SerializeToString(), capture_output=True
    )
    assert done.stdout.split() == [b"2", b"2"], done.stderr
