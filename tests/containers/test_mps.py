"""Apple's GPU, by simulation: a CPU tensor whose device is called MPS, and has no float64."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from array_api_compat import torch as xp
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

import sphering
from sphering.containers import devices, tensors


class Watched(devices.Torch):
    """Notes which threads read, and whether two ever did at once."""

    has_double = overlapped = False

    def __init__(self, kind):
        super().__init__(xp, SimpleNamespace(type=kind))
        self.readers, self.busy, self.second = set(), threading.Lock(), threading.Event()

    def get(self, tensor):
        self.readers.add(threading.current_thread())
        if self.busy.acquire(blocking=False):
            self.second.wait(0.2)
            self.busy.release()
        else:
            self.overlapped = True
            self.second.set()
        return super().get(tensor)


@pytest.mark.parametrize(("kind", "overlapped"), [("mps", False), ("xpu", True)])
def test_threads_take_turns_to_read_from_mps(monkeypatch, tune, kind, overlapped):
    tune(slab_bytes=2**19)
    device, X = Watched(kind), np.random.default_rng(0).random((40_000, 8), np.float32)
    monkeypatch.setattr(tensors, "device_of", lambda tensor: device)
    with threadpool_limits(2):
        pca = sphering.PCA().fit(torch.from_numpy(X))
    assert len(device.readers) > 1
    assert device.overlapped == overlapped
    assert_allclose(pca.explained_variance_, sphering.PCA().fit(X).explained_variance_, rtol=1e-4)
