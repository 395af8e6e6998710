"""The numba decorators with which the engine's loops are compiled."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

import numba
from numba.core import event

from .disk_cache import EngineCache

# An int or an np.int64. numba recompiles a callee for each literal argument, so callers pass
# constants as np.int64(...).
type ArrayIndex = Any


def _create_dispatcher[Function: Callable[..., Any]](function: Function, **options: bool) -> Any:
    """Apply ``numba.njit`` with the engine's common options, and with ``options``."""
    return numba.njit(  # type: ignore[call-overload]
        nogil=True,
        error_model="numpy",
        # These flags let sums vectorise, while NaN and infinity keep their IEEE semantics.
        fastmath={"contract", "reassoc", "nsz"},
        no_cfunc_wrapper=True,
        **options,
    )(function)


def jit_cached[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code on disk."""
    dispatcher = _create_dispatcher(function)
    if dispatcher is function:  # NUMBA_DISABLE_JIT=1
        return function
    # With neither the package nor the home directory writable, each process recompiles.
    with suppress(RuntimeError):
        dispatcher._cache = EngineCache(function)  # noqa: SLF001
    load_or_compile = dispatcher.compile

    def compile_without_gc(signature: object) -> object:
        # The compiler allocates millions of objects, and each collection scans the user's too.
        was_gc_enabled = gc.isenabled()
        gc.disable()
        try:
            return load_or_compile(signature)
        finally:
            if was_gc_enabled:
                gc.enable()

    dispatcher.compile = compile_without_gc
    return cast(Function, dispatcher)


def jit_allocating[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only compiled code calls, and that allocates or returns arrays."""
    return cast(Function, _create_dispatcher(function, no_cpython_wrapper=True, _nrt=True))


def jit_no_refcount[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only compiled code calls, and that allocates no arrays.

    It is compiled without reference counting, which costs as much as a short loop.
    """
    return cast(Function, _create_dispatcher(function, no_cpython_wrapper=True, _nrt=False))


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a formula into the loops that call it, so that they can vectorise."""
    return cast(
        Function,
        _create_dispatcher(function, no_cpython_wrapper=True, _nrt=False, forceinline=True),
    )


@contextmanager
def notify_on_compilation(notify: Callable[[], None]) -> Iterator[None]:
    """Call ``notify`` once if any code has to be compiled inside the block."""
    pending_callbacks = [notify]

    class CompilationListener(event.Listener):
        def on_start(self, _: event.Event) -> None:
            if pending_callbacks:
                pending_callbacks.pop()()

        def on_end(self, _: event.Event) -> None:
            pass

    with event.install_listener("numba:compile", CompilationListener()):
        yield
