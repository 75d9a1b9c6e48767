"""Real processes, and the means to stop them at a chosen moment."""

import os
import random
import shutil
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

PATIENCE_S = 400
SECRET = "wJalr/not+a+real+secret"


def wait_until(condition, what):
    deadline_s = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline_s, f"waited too long for {what}"
        time.sleep(0.02)
    return found


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Program:
    """All that it starts inherits a mark, by which strays are found."""

    def __init__(self, folder, *words, **variables):
        self.mark, name = uuid.uuid4().hex, Path(sys.executable).with_name(words[0])
        folder.mkdir(parents=True, exist_ok=True)
        self.log = folder.parent / f"{words[0]}-{self.mark[:6]}.log"
        command = [name if name.exists() else words[0], *map(str, words[1:])]
        environment = os.environ | {name: str(value) for name, value in variables.items()} | {"MARK": self.mark}
        with self.log.open("w") as log:
            self.process = psutil.Popen(
                command, cwd=folder, env=environment, stdout=log, stderr=log, start_new_session=True
            )

    @property
    def output(self):
        return self.log.read_text()

    def family(self):
        found = psutil.process_iter(["environ", "status"])
        return [p for p in found if (p.info["environ"] or {}).get("MARK") == self.mark and p.info["status"] != "zombie"]

    def local_workers(self):
        """The youngest processes that listen: the flow and Prefect's server do too."""
        own = []
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                is_child = process.ppid() != self.process.pid and process.pid != self.process.pid
                own += [process] * (is_child and any(c.status == "LISTEN" for c in process.net_connections()))
        return own

    def until(self, condition):
        """False if it ends first."""
        wait_until(lambda: condition() or self.process.poll() is not None, self.log)
        return self.process.poll() is None

    def ended(self, fails=False):
        """Its output, once nothing of it is left. With `fails=None` any status will do."""
        status = self.process.wait(PATIENCE_S)
        assert fails is None or (bool(status) == fails and "Traceback" not in self.output), self.output
        _, strays = psutil.wait_procs(self.family(), 20)
        assert not [(p.pid, p.cmdline()) for p in strays if p in self.family()], self.output
        return self.output

    def stop(self):
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


@pytest.fixture
def start(tmp_path):
    """Programs run in `tmp_path/here`, unless they are given a folder."""
    started = []

    def run(*words, folder="here", **variables):
        started.append(Program(tmp_path / folder, *words, **variables))
        return started[-1]

    yield run
    for program in started:
        program.stop()


class Cluster:
    """A scheduler and its workers, started apart. Each worker has its own working folder and cache."""

    def __init__(self, start, folder, port):
        self._start, self._folder, self.port = start, folder, port
        self.address, self.homes = f"tcp://127.0.0.1:{self.port}", []

    def open(self):
        local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        self.scheduler = self._start("dask", "scheduler", "--port", self.port, *local, folder="scheduler")
        self.scheduler.until(lambda: answers(self.port))

    def hire(self, *flags, inside=(), **variables):
        name = f"worker-{len(self.homes)}"
        self.homes.append(self._folder / f"{name}-home")
        local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--no-nanny")
        words = (*inside, Path(sys.executable).with_name("dask") if inside else "dask", "worker", self.address)
        worker = self._start(*words, *local, *flags, folder=name, BOXPLACE_HOME=self.homes[-1], **variables)
        assert worker.until(lambda: "Registered to" in worker.output), worker.output
        return worker


@pytest.fixture
def cluster(start, free_port, tmp_path):
    (made := Cluster(start, tmp_path, free_port())).open()
    return made


@pytest.fixture(scope="session")
def own_disk():
    """The start of a command in whose eyes alone a folder is an empty file system of its own."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("needs user and mount namespaces")
    return lambda folder, options: (
        *("unshare", "-rm", "sh", "-c"),
        f'mount -t tmpfs -o {options} tmpfs "$0" && "$@"; status=$?; find "$0" -type f; exit $status',
        folder,
    )


@pytest.fixture(scope="session")
def s3(free_port, tmp_path_factory):
    """The variables that lead to a SeaweedFS server with the bucket `bucket`."""
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS")
    import s3fs

    folder, port = tmp_path_factory.mktemp("s3") / "data", free_port()
    ports = [
        f"-{name}={free_port()}"
        for part in ("master", "volume", "filer")
        for name in (f"{part}.port", f"{part}.port.grpc")
    ]
    keys = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": SECRET}
    flags = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=.", "-master.volumeSizeLimitMB=64", "-volume.max=20"]
    flags += ["-master.telemetry=false", "-s3.port.iceberg=0", "-s3.ip.bind=127.0.0.1"]
    server = Program(
        folder, "weed", "server", "-s3", f"-s3.port={port}", f"-s3.port.grpc={free_port()}", *ports, *flags, **keys
    )
    try:
        assert server.until(lambda: answers(port)), server.output
        url = f"http://127.0.0.1:{port}"
        s3fs.S3FileSystem(key="tester", secret=SECRET, endpoint_url=url).mkdir("bucket")
        yield keys | {"AWS_ENDPOINT_URL": url}
    finally:
        server.stop()


@pytest.fixture
def moments():
    """Seeded ones, in order, as tests of whether each has come.

    Most are set by how much is written, which puts them into the writing however busy the machine is.
    The others fall into the program's start.
    """

    def draw(seed, count, share_written, start_s):
        rng = random.Random(seed)
        for share in sorted(rng.uniform(-0.25, 0.95) for _ in range(count)):
            if share < 0:
                due_s = time.monotonic() + (1 + 4 * share) * start_s
                yield lambda due_s=due_s: time.monotonic() > due_s
            else:
                yield lambda share=share: share_written() > share

    return draw


@pytest.fixture(scope="session")
def undisturbed(town, augment, tmp_path_factory):
    """The flags of a small run, and what one process makes of them."""
    store = augment(town.dataroot, tmp_path_factory.mktemp("undisturbed") / "store", generator="render", edits=12)
    return ("--generator", "render", "--edits", 12), store
