"""Runs batches on a thread pool, with a progress bar and prompt cancellation.

Outside a `parallel_context` everything runs in the calling thread, and progress is ignored.
"""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import cache

import joblib
import numpy as np
import scipy.linalg.cython_blas  # noqa: F401  (numba's BLAS must be loaded to be limited)
from threadpoolctl import ThreadpoolController

from .progress import ProgressBar
from .stages import Stage

# Waking for every batch would take the interpreter lock from the workers. So the calling thread
# waits for this many at once, or until the timeout, which keeps the bar and Ctrl-C responsive.
_FUTURES_PER_WAIT = 64
_WAIT_TIMEOUT_SECONDS = 0.1


@dataclass
class _ExecutionState:
    """The resources of one `parallel_context`. Its worker threads share only ``cancelled``."""

    thread_count: int = 1
    pool: ThreadPoolExecutor | None = None
    progress_bar: ProgressBar | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)


_current_state: ContextVar[_ExecutionState | None] = ContextVar("execution_state", default=None)


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    """Return one shared controller, because finding the loaded libraries is slow."""
    return ThreadpoolController()


class _SingleThreadedBlas:
    """Limits BLAS to one thread for as long as any thread is inside this context manager."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entry_count = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._entry_count:
                self._limiter = _get_threadpool_controller().limit(limits=1, user_api="blas")
            self._entry_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if not self._entry_count:
                self._limiter.restore_original_limits()


_single_threaded_blas = _SingleThreadedBlas()


def resolve_thread_count(n_jobs: int | None) -> int:
    """Convert ``n_jobs`` as scikit-learn does: None is 1, -1 is all cores, -2 all but one."""
    if n_jobs is None or n_jobs > 0:
        return n_jobs or 1
    # joblib counts the cores that the CPU affinity and a container's CPU quota allow.
    return max(joblib.cpu_count() + 1 + n_jobs, 1)


@contextmanager
def parallel_context(n_jobs: int | None = -1, progress: bool | str = False) -> Iterator[None]:
    """Give the engine threads and a progress bar inside the block, unless an outer block has.

    BLAS is limited to one thread, and NumPy's floating-point warnings are off. Leaving the block
    cancels any batches that are still running.

    Parameters
    ----------
    n_jobs : int or None, default -1
        See `resolve_thread_count`.
    progress : bool or "auto", default False
        Whether to show a bar. "auto" shows one in a terminal or a notebook.
    """
    if _current_state.get() is not None:
        yield
        return
    state = _ExecutionState(resolve_thread_count(n_jobs))
    shows_progress = _is_interactive() if progress == "auto" else progress
    with ExitStack() as stack:
        stack.enter_context(_single_threaded_blas)
        stack.enter_context(np.errstate(all="ignore"))  # an empty window gives NaN by design
        if state.thread_count > 1:
            state.pool = ThreadPoolExecutor(state.thread_count, "geoweighted")
            stack.callback(state.pool.shutdown, wait=False, cancel_futures=True)
        if shows_progress:
            state.progress_bar = stack.enter_context(closing(ProgressBar()))
        stack.callback(state.cancelled.set)
        stack.enter_context(_current_state.set(state))
        yield


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


def get_thread_count() -> int:
    """Return the number of threads that `parallel_map` would use if it were called here."""
    state = _current_state.get()
    return 1 if state is None else state.thread_count


def raise_if_cancelled() -> None:
    """Raise `CancelledError` if the enclosing `parallel_context` has exited, as after Ctrl-C."""
    state = _current_state.get()
    if state is not None and state.cancelled.is_set():
        raise CancelledError


def _get_progress_bar() -> ProgressBar | None:
    state = _current_state.get()
    return None if state is None else state.progress_bar


def _enter_progress_scope(
    fraction: float, pass_fraction: float = 1.0
) -> AbstractContextManager[None]:
    """Call `ProgressBar.enter_scope`, if there is a bar."""
    progress_bar = _get_progress_bar()
    if progress_bar is None:
        return nullcontext()
    return progress_bar.enter_scope(fraction, pass_fraction)


def set_progress_label(label: str) -> None:
    """Set the text beside the progress bar."""
    progress_bar = _get_progress_bar()
    if progress_bar is not None:
        progress_bar.label = label


def enter_stage(stage: Stage) -> AbstractContextManager[None]:
    """Return a context manager that gives its block the stage's part of the progress bar."""
    if stage.label:
        set_progress_label(stage.label)
    return _enter_progress_scope(stage.fraction, stage.pass_fraction)


def enter_pass(window_count: int, row_count: int | None) -> AbstractContextManager[None]:
    """Return a context manager that gives one pass over windows its part of the current stage.

    The windows are at ``window_count`` of ``row_count`` observations. With ``row_count=None`` they
    are at new locations, and count as a full pass.
    """
    progress_bar = _get_progress_bar()
    if progress_bar is None:
        return nullcontext()
    row_fraction = 1 if row_count is None else min(window_count / row_count, 1)
    return _enter_progress_scope(progress_bar.pass_fraction * row_fraction)


def report_progress(completed_count: int, total_count: int) -> None:
    """Move the bar to ``completed_count / total_count`` of the current stage or pass.

    Raises `CancelledError` if the enclosing `parallel_context` has exited.
    """
    raise_if_cancelled()
    progress_bar = _get_progress_bar()
    if progress_bar is not None:
        progress_bar.update_progress(completed_count / total_count)


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], reports_progress: bool = False
) -> list[Result]:
    """Return ``function(item)`` for all ``items``, in their order, computed on the thread pool.

    A nested call from a pool thread is serial. With ``reports_progress``, the items divide the
    current stage or pass of the progress bar equally.
    """
    state = _current_state.get()
    if state is None or state.pool is None or len(items) < 2:
        return _map_serially(function, items, reports_progress)
    worker_state = _ExecutionState(cancelled=state.cancelled)

    def run_in_worker(item: Item) -> Result:
        with _current_state.set(worker_state), np.errstate(all="ignore"):
            return function(item)

    futures = [state.pool.submit(copy_context().run, run_in_worker, item) for item in items]
    results: list[Result] = []
    while len(results) < len(futures):
        next_futures = futures[len(results) : len(results) + _FUTURES_PER_WAIT]
        for future in wait(next_futures, _WAIT_TIMEOUT_SECONDS, FIRST_EXCEPTION).done:
            future.result()  # raises a worker's exception without waiting for earlier items
        while len(results) < len(futures) and futures[len(results)].done():
            results.append(futures[len(results)].result())
        if reports_progress:
            report_progress(len(results), len(items))
        else:
            raise_if_cancelled()
    return results


def _map_serially[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], reports_progress: bool
) -> list[Result]:
    """Do `parallel_map` in this thread, where an item can report progress within its own part."""
    results = []
    for index, item in enumerate(items):
        remaining_count = len(items) - index
        with _enter_progress_scope(1 / remaining_count) if reports_progress else nullcontext():
            results.append(function(item))
        raise_if_cancelled()
    return results
