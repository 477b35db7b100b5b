import io
import signal
import subprocess
import sys
import threading
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import sphering
from sphering.containers.base import Container
from sphering.runtime import progress
from sphering.sources.dense.cells import ArrayCells
from sphering.sources.dense.source import DenseSource
from tests.data import correlated, exact


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE", 0)
    monkeypatch.setenv("TERM", "xterm")


def shown(monkeypatch, call, screen=Terminal):
    monkeypatch.setattr(sys, "stderr", screen())
    call()
    return sys.stderr.getvalue()


def test_a_terminal_sees_each_pass(impatient, monkeypatch, capsys):
    X, pca = exact(30_000, 1, 1e-4, 1e-8), sphering.PCA()
    text = shown(monkeypatch, lambda: pca.fit(X))
    assert "Fitting, pass 2" in text
    assert "100%" in text
    assert "Writing" in shown(monkeypatch, lambda: pca.transform(X))
    assert "100%" in shown(monkeypatch, lambda: pca.fit(da.from_array(X, 10_000)))
    assert not capsys.readouterr().out


def test_a_stream_counts_its_rows_and_not_its_batches_passes(impatient, monkeypatch):
    batches = (correlated(30_000, 3) for _ in range(3))
    text = shown(monkeypatch, lambda: sphering.PCA().fit(batches))
    assert "90,000 rows" in text
    assert "pass" not in text


def test_a_notebook_sees_it_and_a_log_file_does_not(impatient, monkeypatch):
    def fit():
        sphering.moments(correlated(30_000, 3))

    assert not shown(monkeypatch, fit, io.StringIO)
    notebook = SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=None))
    monkeypatch.setitem(sys.modules, "IPython", notebook)
    assert "Summing moments" in shown(monkeypatch, fit, io.StringIO)


def test_quick_work_shows_nothing_and_does_not_load_rich():
    code = """
import sys, numpy as np
from sphering.runtime import progress
from sphering.model import Settings, fit
sys.stderr.isatty, progress.PATIENCE = lambda: True, 600
fit(Settings(), np.random.default_rng(0).normal(size=(30_000, 3)))
assert "rich" not in sys.modules
"""
    assert not subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stderr


@pytest.fixture
def ctrl_c():
    """A test run in the background inherits an ignored Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c")
@pytest.mark.parametrize(("solver", "fatal_read"), [("covariance_eigh", 5), ("arpack", 450)])
def test_ctrl_c_stops_every_thread_and_restores_all(impatient, monkeypatch, solver, fatal_read):
    reads = []

    class Interrupted(ArrayCells):
        def read(self, *place):
            reads.append(place)
            if len(reads) >= fatal_read and threading.current_thread() is threading.main_thread():
                signal.raise_signal(signal.SIGINT)
            elif len(reads) >= fatal_read:
                threading.Event().wait(0.01)
            return super().read(*place)

    X = correlated(40_000, 40)
    in_slabs = ArrayCells.of(X).traits._replace(slab_rows=100)
    pca = sphering.PCA(2, svd_solver=solver).fit(X[:50])
    monkeypatch.setattr(sys, "stderr", Terminal())
    with threadpool_limits(2):
        limits = [pool["num_threads"] for pool in threadpool_info()]
        with pytest.raises(KeyboardInterrupt):
            pca.fit(Container(rows=DenseSource(Interrupted(array=X, traits=in_slabs))))
        assert [pool["num_threads"] for pool in threadpool_info()] == limits
    assert len(reads) < fatal_read + 100
    assert pca.n_samples_ == 50
    # Rich hides the cursor while the bar is up.
    assert sys.stderr.getvalue().rfind("\x1b[?25h") > sys.stderr.getvalue().rfind("\x1b[?25l") >= 0
    assert np.isfinite(pca.fit(X).explained_variance_).all()
