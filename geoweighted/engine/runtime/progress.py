"""One progress bar for a job whose number of steps is not known in advance."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

_DISPLAY_DELAY_SECONDS = 1.5  # A faster job shows no bar.
_BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}, about {remaining} left"


class ProgressBar:
    """A bar of nested scopes, each of which takes a fraction of what remains of its parent.

    So the bar never moves backwards within a job, however many scopes the job opens.

    Attributes
    ----------
    label : str
        The text beside the bar.
    completed_fraction : float
        The bar's position, from 0 to 1.
    pass_fraction : float
        The part of what remains of the innermost scope that one pass over all windows takes.
    """

    def __init__(self) -> None:
        self.label = ""
        self.completed_fraction = 0.0
        self.pass_fraction = 1.0
        self._start_time = time.time()
        self._scope: tuple[float, float] | None = None  # the innermost one's start and end
        self._tqdm: Any = None

    @contextmanager
    def enter_scope(self, fraction: float, pass_fraction: float) -> Iterator[None]:
        """Give the block ``fraction`` of what remains of its parent. A top scope starts a job."""
        parent_scope = self._scope
        parent_pass_fraction = self.pass_fraction
        if parent_scope is None:
            self.completed_fraction = 0.0
            self._start_time = time.time()
        _, parent_end = parent_scope or (0, 1)
        start = self.completed_fraction
        self._scope = (start, start + fraction * (parent_end - start))
        self.pass_fraction = pass_fraction
        try:
            yield
            self.update_progress(1)
        finally:
            self._scope = parent_scope
            self.pass_fraction = parent_pass_fraction

    def update_progress(self, fraction: float) -> None:
        """Move the bar to ``fraction`` of the innermost scope, or of the whole bar without one."""
        if self._scope is None:
            self.completed_fraction = fraction
        else:
            start, end = self._scope
            self.completed_fraction = max(start + (end - start) * fraction, self.completed_fraction)
        self._draw_bar()

    def _draw_bar(self) -> None:
        if self._tqdm is None:
            if time.time() - self._start_time < _DISPLAY_DELAY_SECONDS:
                return
            self._tqdm = tqdm(total=1, leave=False, bar_format=_BAR_FORMAT, miniters=0, smoothing=0)
        self._tqdm.desc = self.label
        self._tqdm.n = self.completed_fraction
        self._tqdm.start_t = self._start_time
        self._tqdm.update(0)

    def close(self) -> None:
        """Erase the bar, if it has been drawn."""
        if self._tqdm is not None:
            self._tqdm.close()
