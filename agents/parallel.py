"""Independent tasks on this machine's cores or on a Dask cluster, through one executor interface."""

import multiprocessing
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, as_completed
from contextlib import ExitStack, chdir, contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import cloudpickle

from cathgym.errors import UserError
from cathgym.user_code import CODE_FORM, describe_failure

T = TypeVar("T")
# A Dask worker has threads, which would share the user's objects, the global generators and the working directory.
_ONE_TASK_AT_A_TIME = threading.Lock()


class Unfinished(UserError):
    """A task's failure. `finished` is the part of its result that was ready by then."""

    def __init__(self, message: str, finished: Any = None) -> None:
        super().__init__(message)
        self.finished = finished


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


def run_tasks(
    function: Callable[..., T],
    tasks: Sequence[tuple[Any, ...]],
    workers: int | None = None,
    scheduler: str | None = None,
) -> Iterator[tuple[int, T]]:
    """Each task's index and result, as it finishes.

    After a `UserError` no task starts. It is raised once all that has been done is yielded.
    """
    if workers is not None and workers < 1:
        raise UserError(f"workers must be 1 or more, not {workers}")
    count, packed = min(workers or cores(), len(tasks)), None
    if count > 1 or scheduler:
        try:
            packed = _pack(function, tasks)
        except Exception as error:
            if workers or scheduler:  # otherwise nobody asked for other processes, and this one can do the work
                raise UserError(
                    f"a policy, tracker or segmenter cannot be sent to a worker: {describe_failure(error)}. "
                    f"Give its class, name it as {CODE_FORM}, or use one worker"
                ) from error
    if packed:
        yield from _run_elsewhere(packed, count, scheduler)
        return
    for index, task in enumerate(tasks):
        try:
            yield index, function(*task)
        except Unfinished as error:
            yield index, error.finished
            raise


def _pack(function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]]) -> list[list[bytes]]:
    """cloudpickle also carries lambdas, and what a script or a notebook defines. A shared value is packed once."""
    values = {id(value): value for task in tasks for value in (function, *task)}
    packed = {key: cloudpickle.dumps(value) for key, value in values.items()}
    return [[packed[id(value)] for value in (function, *task)] for task in tasks]


def _call(packed: list[bytes], folder: str, import_paths: list[str]) -> tuple[Any, UserError | None]:
    """Runs in a worker, where names must mean what they did to the caller."""
    with _ONE_TASK_AT_A_TIME, chdir(folder) if Path(folder).is_dir() else nullcontext():
        sys.path += [path for path in import_paths if path not in sys.path]
        try:
            function, *arguments = map(pickle.loads, packed)
        except Exception as error:
            return None, UserError(f"a worker cannot load what it was sent: {describe_failure(error)}")
        try:
            return function(*arguments), None
        except UserError as error:
            error.add_note(f"In the worker:\n{traceback.format_exc()}")  # for --debug
            return getattr(error, "finished", None), error


def _run_elsewhere(packed: list[list[bytes]], workers: int, scheduler: str | None) -> Iterator[tuple[int, Any]]:
    import_paths = [os.path.abspath(path) for path in sys.path if not path.startswith((sys.prefix, sys.base_prefix))]
    first_failure = None
    with ExitStack() as stack:
        executor, death = _cluster(scheduler, stack) if scheduler else _local_pool(workers, stack)
        with _script_hidden():
            futures = {executor.submit(_call, task, os.getcwd(), import_paths): i for i, task in enumerate(packed)}
        while futures:
            for future in as_completed(list(futures)):
                try:
                    result, failure = future.result()
                except death:
                    result = None
                    failure = UserError("a worker process died: it ran out of memory, or code in it crashed")
                index = futures.pop(future)
                if not failure or result is not None:
                    yield index, result
                if failure:
                    first_failure = first_failure or failure
                    futures = {other: i for other, i in futures.items() if not other.cancel()}
                    break
    if first_failure:
        raise first_failure


@contextmanager
def _script_hidden() -> Iterator[None]:
    """A spawned process would run the user's script again, and that may have no `__main__` guard."""
    script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script


def _local_pool(workers: int, stack: ExitStack) -> tuple[Executor, type[Exception]]:
    """An executor, and what it raises when a worker dies."""
    executor = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), prepare_worker)
    stack.callback(executor.shutdown, cancel_futures=True)
    return executor, BrokenExecutor


def _cluster(address: str, stack: ExitStack) -> tuple[Executor, type[Exception]]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise UserError("--scheduler needs an extra: run pip install '.[cluster]' in the clone") from None
    try:
        client = stack.enter_context(Client(address, timeout=10, set_as_default=False))
    except OSError:
        raise UserError(f"no Dask scheduler answers at {address}") from None
    return client.get_executor(pure=False), KilledWorker
