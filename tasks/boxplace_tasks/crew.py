"""A Dask cluster's workers, as they come and go."""

import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from threading import Event
from typing import Any

import distributed

from boxplace.errors import BoxplaceError, OutageError
from boxplace.locations import Location, reaching
from boxplace.progress import log
from boxplace_tasks.parcels import Machine, Parcel

GPU = "GPU"  # The resource's name in Dask's own documentation.
_ROLL_CALL_S, _POLL_S, _PATIENCE_S, _RESTART_S = 0.5, 0.02, 10, 300


class UnfitWorkerError(OutageError):
    """It lacks something that every call needs."""


class LostWorkerError(Exception):
    def __init__(self, was_working: bool = False) -> None:
        self.was_working = was_working


class Crew:
    def __init__(self, client: distributed.Client, is_local: bool) -> None:
        self._is_local, self.has_had_fit_worker = is_local, False
        self.client, self._address = client, client.scheduler_info()["address"]
        self._workers: dict[str, dict[str, Any]] = {}
        self._called_s, self._seen_s = 0.0, time.monotonic()
        self._benched_until_s: dict[str, float] = {}
        self._any_has_gpu = False
        self._said: set[str] = set()

    def present(self) -> list[str]:
        if (now_s := time.monotonic()) - self._called_s > _ROLL_CALL_S:
            had_workers = bool(self._workers)
            self._workers, self._called_s = self._roll_call(), now_s
            self._any_has_gpu = any(map(self._has_gpu, self._workers))
            self._seen_s = now_s if self._workers or had_workers else self._seen_s
            if self._is_local and now_s - self._seen_s > _RESTART_S:
                raise OutageError("the workers do not start again; run the same command again, perhaps with fewer")
            if now_s - self._seen_s > _PATIENCE_S:
                self._say(f"Waiting for workers to join {self._address}.")
        return list(self._workers)

    def is_usable(self, address: str) -> bool:
        """Where any worker declares a GPU, only those that do."""
        is_rested = self._benched_until_s.get(address, 0) < time.monotonic()
        return is_rested and (self._has_gpu(address) or not self._any_has_gpu)

    def bench(self, address: str, rest_s: float, why: str = "") -> None:
        self._benched_until_s[address] = time.monotonic() + rest_s
        self._say(why)

    def machine(self, address: str) -> Machine:
        def call(function: Callable[..., Any], *arguments: Any) -> Any:
            # Sent by value, so that a worker without boxplace can say so. A slow disk must not stop its heartbeat.
            async def off_the_loop(parcel: bytes) -> tuple[Any, Exception | None]:
                import asyncio
                import pickle

                def run() -> Any:
                    function, arguments = pickle.loads(parcel)
                    return function(*arguments)

                try:
                    return await asyncio.to_thread(run), None
                except Exception as error:
                    return None, error

            try:
                parcel = distributed.protocol.pickle.dumps((function, arguments))
                result, error = self.client.run(off_the_loop, parcel, workers=[address])[address]
            except OSError, KeyError:
                raise LostWorkerError from None
            if isinstance(error, ImportError):
                raise UnfitWorkerError(f"worker {address} needs boxplace installed ({error})")
            if error:
                raise error
            return result

        return call

    def check(self, address: str, needs: dict[str, Location]) -> None:
        if fault := self.machine(address)(_fault, version("boxplace"), Parcel.of(needs)):
            raise UnfitWorkerError(f"worker {address} {fault}")
        self.has_had_fit_worker = True

    def run(self, address: str, gone: Event, function: Any, **arguments: Any) -> Any:
        resources = {GPU: 1} if self._has_gpu(address) else None
        future = self.client.submit(function, workers=[address], resources=resources, pure=False, **arguments)
        try:
            while not future.done():
                if gone.wait(_POLL_S):
                    raise LostWorkerError(was_working=True)
            while True:
                try:
                    return future.result(_PATIENCE_S)
                except TimeoutError:  # The result may have gone with its worker, and no other may make it again.
                    if future.status == "error":  # The task's own.
                        raise
                    if gone.is_set():
                        raise LostWorkerError from None
        except distributed.KilledWorker, distributed.client.FutureCancelledError:
            raise LostWorkerError(was_working=True) from None
        finally:
            future.release()

    def _has_gpu(self, address: str) -> bool:
        return bool(self._workers.get(address, {}).get("resources", {}).get(GPU, 0) >= 1)

    def _roll_call(self) -> dict[str, dict[str, Any]]:
        workers = self.client.scheduler_info(n_workers=-1)["workers"] if self.client.status == "running" else {}
        if self.client.status != "running":
            raise OutageError(
                f"{self._address}: the Dask scheduler has gone. What is done is kept; run the same command again"
            )
        return dict(workers)

    def _say(self, line: str) -> None:
        if line and line not in self._said:
            self._said.add(line)
            log.warning(line)


def _fault(flows_version: str, needs: Parcel) -> str | None:
    """Runs on the worker."""
    if (own := version("boxplace")) != flows_version:
        return f"has boxplace {own}, not {flows_version}"
    for what, place in needs.open().items():
        try:
            with reaching(place):
                place.stat()
        except BoxplaceError as error:
            remedy = "mount it under the same path" if isinstance(place, Path) else "give it the same credentials"
            return f"cannot see {what} ({error}); {remedy}"
    return None
