"""Independent tasks on this machine's cores or on a Dask cluster, through one executor interface."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from contextlib import ExitStack
from typing import Any, TypeVar

from cathgym.errors import UserError

T = TypeVar("T")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def prepare_worker() -> None:
    """One thread each, and no outliving a parent that was killed."""
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENCV_FOR_THREADS_NUM"] = "1"
    parent = multiprocessing.parent_process()

    def follow_parent() -> None:
        if parent:
            parent.join()
            os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


def _cluster(address: str, stack: ExitStack) -> Executor:
    try:
        from distributed import Client
    except ImportError:
        raise UserError("--scheduler needs an extra: run pip install '.[cluster]' in the clone") from None
    try:
        client = stack.enter_context(Client(address, timeout=10, set_as_default=False))
    except OSError:
        raise UserError(f"no Dask scheduler answers at {address}") from None
    return client.get_executor(pure=False)


def run_tasks(
    function: Callable[..., T],
    tasks: Sequence[tuple[Any, ...]],
    workers: int | None = None,
    scheduler: str | None = None,
) -> Iterator[tuple[int, T]]:
    """Each task's index and result, as it finishes."""
    workers = min(workers or cores(), len(tasks))
    if workers <= 1 and not scheduler:
        yield from enumerate(function(*task) for task in tasks)
        return
    with ExitStack() as stack:
        if scheduler:
            executor = _cluster(scheduler, stack)
        else:
            executor = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), prepare_worker)
            stack.callback(executor.shutdown, cancel_futures=True)
        futures = {executor.submit(function, *task): index for index, task in enumerate(tasks)}
        for future in as_completed(futures):
            yield futures[future], future.result()
