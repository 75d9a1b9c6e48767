"""Who gets which call, for more workers and worse ones than a test can start."""

import time
from collections import Counter
from pathlib import Path

import pytest

from boxplace.datasets.clouds import read_cloud
from boxplace.errors import BoxplaceError, OutageError
from boxplace_tasks import dispatch
from boxplace_tasks.crew import UnfitWorkerError


class Roster:
    has_had_fit_worker = True

    def __init__(self, size):
        self.until_s = dict.fromkeys(map(str, range(size)), 0)

    def present(self):
        return list(self.until_s)

    def is_usable(self, address):
        return self.until_s[address] < time.monotonic()

    def bench(self, address, rest_s, why=""):
        self.until_s[address] = time.monotonic() + rest_s / 1000


def run(workers, calls, attempt):
    return dispatch.Dispatch(Roster(workers), [f"call {n}" for n in range(calls)], attempt).run(lambda: None)


@pytest.mark.parametrize("error", [BoxplaceError("CUDA error"), UnfitWorkerError("no mount")])
def test_broken_workers_cost_no_call(error):
    def attempt(number, address, gone):
        if int(address) < 4:
            raise error
        time.sleep(0.15)
        return number

    assert run(32, 200, attempt) == list(range(200))


def test_a_fault_of_every_call_stops_the_run_early():
    tried = Counter()

    def attempt(number, address, gone):
        tried[number] += 1
        raise BoxplaceError("damaged model")

    with pytest.raises(BoxplaceError, match=r"^damaged model. Set aside: call 0, .* more"):
        run(2, 100, attempt)
    assert len(tried) < 10 and max(tried.values()) == 3


def test_a_stuck_call_starts_again_and_an_outage_does_not_last_for_ever(monkeypatch):
    monkeypatch.setattr(dispatch, "PATIENCE_S", 0.3)
    tried = []

    def stuck_once(number, address, gone):
        tried.append(number)
        return gone.wait(30) if tried == [0] else number

    def unfit(number, address, gone):
        raise UnfitWorkerError("no mount")

    assert run(2, 3, stuck_once) == [0, 1, 2] and tried.count(0) == 2
    with pytest.raises(UnfitWorkerError):
        run(2, 3, unfit)


def test_a_read_error_is_no_bad_frame():
    if not (memory := Path("/proc/self/mem")).exists():  # Reading its start gives EIO.
        pytest.skip("needs Linux")
    with pytest.raises(OutageError, match="Input/output error"):
        read_cloud(memory, 5)
