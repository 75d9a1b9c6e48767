import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest


@pytest.fixture(scope="session")
def infra():
    return Path(__file__).parents[2] / "infra"


@pytest.fixture(scope="session")
def tool():
    def run(program, *arguments, fails=False, **options):
        if not shutil.which(program):
            pytest.skip(f"needs {program}")
        done = subprocess.run([program, *arguments], capture_output=True, text=True, timeout=120, **options)
        assert (done.returncode != 0) == fails, done.stdout + done.stderr
        return done.stderr if fails else done.stdout

    return run


@pytest.fixture(scope="session")
def instructions(infra):
    """The Dockerfile's arguments to one instruction."""
    text = (infra / "Dockerfile").read_text().replace("\\\n", "")
    return lambda name: re.findall(rf"^{name} (.*)", text, re.MULTILINE)


@pytest.fixture(scope="session")
def image_variables(instructions):
    return dict(word.split("=", 1) for line in instructions("ENV") for word in shlex.split(line))


class Processes:
    def __init__(self, logs):
        self.logs, self.started = logs, {}

    def start(self, name, command, **options):
        if not shutil.which(command[0]):
            pytest.skip(f"needs {command[0]}")
        with (self.logs / f"{name}.log").open("w") as log:
            self.started[name] = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True, **options)
        return self.started[name]

    def log(self, name):
        return (self.logs / f"{name}.log").read_text()

    def until(self, name, is_ready):
        deadline_s = time.monotonic() + 240
        while not is_ready():
            assert self.started[name].poll() is None and time.monotonic() < deadline_s, self.log(name)
            time.sleep(0.3)

    def listening(self):
        """The hosts and ports of all that is started here."""
        found = set()
        for parent in (psutil.Process(one.pid) for one in self.started.values() if one.poll() is None):
            for process in (parent, *parent.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    found |= {one.laddr for one in process.net_connections() if one.status == "LISTEN"}
        return found

    def stop(self):
        for process in reversed(self.started.values()):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGINT)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(5)
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()


@pytest.fixture
def processes(tmp_path):
    yield (running := Processes(tmp_path))
    running.stop()
