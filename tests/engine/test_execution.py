"""Threads, cancellation and the progress bar."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info

import geoweighted as gw
from geoweighted.engine.runtime import execution, progress

from ..support import layers

NAMES = layers.make_variable_names(4)


def get_library_thread_counts():
    return {library["filepath"]: library["num_threads"] for library in threadpool_info()}


def test_concurrent_fits_agree_for_any_n_jobs_and_restore_the_blas_limits():
    layer = layers.make_layer("clustered", 5000)
    initial_thread_counts = get_library_thread_counts()

    def fit_components(n_jobs):
        return gw.GWPCA(NAMES, bandwidth=90, n_jobs=n_jobs).fit(layer).components_

    with ThreadPoolExecutor(3) as pool:
        expected, *parallel_results = pool.map(fit_components, [1, 2, 5])
    for actual in parallel_results:
        assert_allclose(actual, expected, atol=1e-12)
    assert get_library_thread_counts().items() >= initial_thread_counts.items()


def test_thread_count_respects_the_cpu_quota(monkeypatch):
    monkeypatch.setattr("joblib.externals.loky.backend.context._cpu_count_cgroup", lambda _: 1)
    actual = [execution.resolve_thread_count(n_jobs) for n_jobs in (-1, -2, None, 8)]
    assert actual == [1, 1, 1, 8]


def test_an_interrupt_stops_the_workers_and_leaves_the_model_unfitted():
    started_items = []

    def process_item(item):
        started_items.append(item)
        if item == 3:
            signal.raise_signal(signal.SIGINT)
        time.sleep(0.02)

    class InterruptedGWPCA(gw.GWPCA):
        def _build_weighting(self, sample):
            with execution.parallel_context(2):
                execution.parallel_map(process_item, range(1000))

    model = InterruptedGWPCA(NAMES, bandwidth=50, n_jobs=2)
    # A background job inherits a handler that ignores SIGINT.
    inherited_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        model.fit(layers.make_layer())
    signal.signal(signal.SIGINT, inherited_handler)
    for thread in threading.enumerate():
        if thread.name.startswith("geoweighted"):
            thread.join()
    assert len(started_items) < 500
    assert not hasattr(model, "bandwidth_")


@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_progress_bar_appears_only_if_enabled_and_after_the_delay(
    is_enabled, capsys, monkeypatch
):
    model = gw.GWPCA(NAMES, progress=is_enabled)
    monkeypatch.setattr(progress, "_DISPLAY_DELAY_SECONDS", 600)
    model.fit(layers.make_layer())
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "_DISPLAY_DELAY_SECONDS", 0)
    model.fit(layers.make_layer())
    assert ("%|" in capsys.readouterr().err) == is_enabled


def test_progress_is_monotonic_and_gradual_over_a_search_and_its_fit(monkeypatch):
    fractions = []
    monkeypatch.setattr(progress, "_DISPLAY_DELAY_SECONDS", 0)
    monkeypatch.setattr("tqdm.std.tqdm.update", lambda bar, _: fractions.append(bar.n / bar.total))
    gw.GWR(layers.make_formula(4), progress=True).fit(layers.make_layer("uniform", 15_000))
    assert (np.diff(fractions) >= 0).all()
    assert fractions[-1] == 1
    assert np.diff(fractions).max() < 0.3
    assert fractions[len(fractions) // 10] < 0.3
