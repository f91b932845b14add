"""Fit `survey` from disk, on a cluster and on two cores, and project to 1e9 objects.

    python benchmarks/scale.py [sections] [--scale 0.1]

The sections are `disk`, `cluster`, `killed`, `resumed`, `projection` and `cores`; by default all.
Leave OMP_NUM_THREADS unset, since it caps the threads. The targets are for scale 1, where `disk`
writes 4 GB to a temporary folder. A file that was just written is read from the system's cache,
so the times leave out the disk itself. Each clock covers validation and the fit.
"""

from __future__ import annotations

import argparse
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster
from workloads import make

import binference
from binference._threads import cores, threads
from binference.rows import passes

K, SLAB, CHUNK = 100, 250_000, 65_536


class Run(NamedTuple):
    """A fit and its cost."""

    result: Any
    seconds: float
    passes: int

    def __str__(self) -> str:
        n_chains, n_draws, _ = self.result.chains.shape
        state = "converged" if self.result.converged else "NOT CONVERGED"
        return f"{self.seconds:.1f} s, {self.passes} passes, {n_chains} x {n_draws} draws, {state}"


def fit(table: Any, watch: Callable[[Any], None] = id, **options: Any) -> Run:
    """Validate and fit a table; `watch` sees the rows before the fit."""
    began = time.perf_counter()
    data = binference.Likelihoods(table)
    watch(data.rows)
    result = binference.infer(data, binference.Dirichlet(1), rng=0, check=False, **options)
    return Run(result, time.perf_counter() - began, result.model.term.rows.passes)


def fit_file(path: Path, checkpoint: Path | None = None) -> Run:
    """Fit a file through a memmap."""
    return fit(np.load(path, mmap_mode="r"), checkpoint=checkpoint)


@contextmanager
def survey_file(n: float) -> Iterator[Path]:
    """Write `n` objects in single precision, and remove the file afterwards."""
    with TemporaryDirectory() as folder:
        path = Path(folder) / "survey.npy"
        rows = np.lib.format.open_memmap(path, "w+", np.float32, (int(n), K))
        for start in range(0, len(rows), SLAB):
            slab = rows[start : start + SLAB]
            slab[:] = make("survey", len(slab), seed=start).likelihood
        rows.flush()
        del rows, slab
        yield path


@contextmanager
def local_client(n_workers: int) -> Iterator[Client]:
    """Start worker processes of one thread each, on the loopback interface, with no dashboard."""
    cluster = LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
    )
    with cluster, Client(cluster) as client:
        client.run(exec, "import binference")
        yield client


def chunked(path: Path) -> Any:
    """Return a Dask array whose chunks the workers read from the file themselves."""

    def read(block_info: Any) -> np.ndarray:
        rows = slice(*block_info[None]["array-location"][0])
        return np.array(np.load(path, mmap_mode="r")[rows])

    shape = np.load(path, mmap_mode="r").shape
    chunks = da.core.normalize_chunks((CHUNK, K), shape)
    return da.map_blocks(read, chunks=chunks, meta=np.empty((0, 0), np.float32))


@contextmanager
def polled(poll: Callable[[], None]) -> Iterator[None]:
    """Call `poll` fifty times a second."""
    done = threading.Event()

    def loop() -> None:
        while not done.wait(0.02):
            poll()

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def verdict(met: bool) -> str:
    """Word whether a target is met."""
    return "met" if met else "MISSED"


def disk(scale: float) -> None:
    """Fit 1e6 and 1e7 objects from a memmap."""
    per_object, process, allocated = [], psutil.Process(), []

    def note_memory() -> None:
        memory = process.memory_info()
        allocated.append(memory.rss - memory.shared)  # the file's own pages count as shared

    for n in (1e6 * scale, 1e7 * scale):
        allocated.clear()
        with survey_file(n) as path, polled(note_memory):
            run = fit_file(path)
        peak = max(allocated) / 1e9
        met = run.result.converged and run.passes <= 60 and peak < 1.5
        print(f"Disk, N = {n:.0e}: {run}, {peak:.2f} GB (60 passes, 1.5 GB: {verdict(met)})")
        per_object.append(run.seconds / n)
    ratio = per_object[1] / per_object[0]
    print(f"Time per object grows {ratio:.2f} times (at most 1.3: {verdict(ratio <= 1.3)})")


def cluster(scale: float) -> None:
    """Fit 2e6 objects on one worker and on two, and from the file."""
    runs = []
    with survey_file(2e6 * scale) as path:
        for n_workers in (1, 2):
            with local_client(n_workers):
                runs.append(fit(chunked(path)))
            print(f"{n_workers} workers: {runs[-1]}")
        alone = fit_file(path).result
    one, two = runs
    same = np.array_equal(one.result.chains, two.result.chains)
    offset = np.max(abs(two.result.mean - alone.mean) / alone.chains.std(axis=(0, 1)))
    speed = one.seconds / two.seconds
    print(f"Two workers: {speed:.2f} times as fast (at least 1.5: {verdict(speed >= 1.5)})")
    print(f"The same draws as one: {verdict(same)}; means within {offset:.1e} s.d. of the memmap's")


def killed(scale: float) -> None:
    """Kill one of two workers half-way through a fit."""
    with survey_file(5e5 * scale) as path, local_client(2) as client:
        calm, watched = fit(chunked(path)), []
        victims = list(client.run(os.getpid).values())[:1]

        def kill_half_way() -> None:
            if victims and watched and watched[0].passes > calm.passes // 2:
                os.kill(victims.pop(), signal.SIGKILL)

        with polled(kill_half_way):
            troubled = fit(chunked(path), watched.append)
    same = not victims and np.array_equal(calm.result.chains, troubled.result.chains)
    print(f"Undisturbed: {calm}\nOne worker killed: {troubled}\nThe same draws: {verdict(same)}")


def resumed(scale: float) -> None:
    """Kill the driver once it has saved, and resume its run in this process."""
    with survey_file(5e5 * scale) as path:
        folder = path.with_name("checkpoints")
        driver = multiprocessing.get_context("spawn").Process(target=fit_file, args=(path, folder))
        driver.start()
        while driver.is_alive() and not any(folder.glob("run-*.npz")):
            time.sleep(0.02)
        driver.kill()
        driver.join()
        again, calm = fit_file(path, folder), fit_file(path)
        found = driver.exitcode == -signal.SIGKILL and len(list(folder.glob("run-*.npz"))) == 1
    same = found and np.array_equal(calm.result.chains, again.result.chains)
    print(f"Undisturbed: {calm}\nDriver killed, resumed: {again}\nThe same draws: {verdict(same)}")


def two_cores(scale: float) -> None:
    """Fit `survey` in memory on one thread and on two."""
    table, runs = make("survey", int(1e6 * scale)).likelihood, []
    for count in (1, 2):
        with threads(count):
            runs.append(fit(table, n_jobs=count, target_ess=1000))
        print(f"{count} threads: {runs[-1]}")
    one, two = runs
    speed, same = one.seconds / two.seconds, np.array_equal(one.result.chains, two.result.chains)
    print(f"Two cores: {speed:.2f} times as fast (at least 1.7: {verdict(speed >= 1.7)})")
    print(f"The same draws: {verdict(same)}")


def projection(scale: float) -> None:
    """Measure a pass on one worker, and the scheduler's time for a chunk, and extrapolate."""
    rates = np.random.default_rng(0).dirichlet(np.ones(K), 64)

    def one_pass(table: Any) -> float:
        rows, seconds = binference.Likelihoods(table).rows, []
        for _ in range(3):
            began = time.perf_counter()
            rows.sum(passes.log_likelihood, rates)
            seconds.append(time.perf_counter() - began)
        return float(np.median(seconds))

    with survey_file(1e6 * scale) as path, local_client(1):
        per_object = one_pass(chunked(path)) / (1e6 * scale)
        per_chunk = one_pass(da.ones((200, K), chunks=(1, K))) / 200
    work, scheduling = 1e9 * per_object / 100, 1e9 / 320_000 * per_chunk
    print(f"Measured: {1e9 * per_object:.0f} ns an object, {1e3 * per_chunk:.1f} ms a chunk")
    print(
        f"PROJECTION, not measured: 1e9 objects in 128 MB chunks, held by 100 workers of one core, "
        f"take {work:.0f} s of work and up to {scheduling:.0f} s of scheduling for a pass of 64 "
        f"chains, or {work + scheduling:.0f} minutes for 60 passes"
    )


def main() -> None:
    """Run the chosen sections."""
    sections = {f.__name__: f for f in (disk, cluster, killed, resumed, projection)}
    sections["cores"] = two_cores
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; by default all")
    parser.add_argument("--scale", type=float, default=1.0, help="factor on the number of objects")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    print(f"{cores()} cores")
    for name in arguments.sections or sections:
        sections[name](arguments.scale)


if __name__ == "__main__":
    main()
