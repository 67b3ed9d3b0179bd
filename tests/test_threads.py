"""Ctrl-C, fork, several fits at once, and the limits on threads."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
import threadpoolctl
from numpy.testing import assert_array_equal
from reference import problem

import gdfast
from gdfast import _threads

methods = pytest.mark.parametrize("method", reference.METHODS)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses fork and /proc")
X, y = problem("logistic", 60_000, 30)


def coefficients(method):
    run = {"max_epochs": 3, "tol": None, "random_state": 0}
    return gdfast.fit(X, y, loss="logistic", method=method, **run).coef


def threads():
    time.sleep(0.05)  # a thread that has returned is listed until the kernel has reaped it
    return len(os.listdir("/proc/self/task"))


@linux_only
@pytest.mark.parametrize("method", [*reference.METHODS, "textbook"])
def test_ctrl_c_ends_an_endless_fit_and_leaves_no_thread(method):
    coefficients("auto")
    before, timer = threads(), threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        if method == "textbook":
            gdfast.gradient_descent(X[:100], y[:100], np.zeros(30), 0.01, 10**15)
        else:
            gdfast.fit(X, y, method=method, tol=None, max_epochs=10**12)
    timer.join()
    assert threads() == before


@linux_only
@methods
@pytest.mark.filterwarnings("ignore:.*fork")
def test_fit_in_a_forked_child(method):
    expected = coefficients(method)
    gdfast.Objective(X, y).value_and_grad(np.zeros(31))  # its helper is still about
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(coefficients, [method]).get(60), expected)


@methods
def test_several_threads_fit_at_once(method):
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(coefficients, [method] * 8):
            assert_array_equal(found, coefficients(method))


def test_omp_num_threads_caps_the_default(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert gdfast.build_info()["threads"] == 1


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(_threads, "_cores", lambda: 8)
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    yield
    _threads._quota.cache_clear()


def threads_in_use(**keywords):
    return gdfast.Objective(X, y, **keywords)._block.threads


def test_a_cpu_quota_caps_every_count(eight_cores, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 3)
    assert gdfast.build_info()["threads"] == 3
    assert [threads_in_use(n_jobs=n_jobs) for n_jobs in (None, 6, 2, -1, -2)] == [3, 3, 2, 3, 2]


@pytest.mark.parametrize("user_api", [None, "openmp"])
def test_threadpoolctl_caps_the_default(eight_cores, monkeypatch, user_api):
    with threadpoolctl.threadpool_limits(2, user_api):
        with threadpoolctl.threadpool_limits(1, user_api):
            assert gdfast.build_info()["threads"] == threads_in_use() == 1
        assert gdfast.build_info()["threads"] == threads_in_use() == 2
        assert threads_in_use(n_jobs=4) == 4
    assert threads_in_use() == 8
    monkeypatch.setattr(_threads, "_cores", lambda: 12)
    monkeypatch.setattr("joblib.cpu_count", lambda: 12)
    assert threads_in_use() == 12


@pytest.mark.parametrize("imports", ["gdfast, threadpoolctl", "threadpoolctl, gdfast"])
def test_limits_work_in_either_order_of_import_and_small_fits_import_little(imports):
    program = f"""
import sys, {imports}
gdfast.fit([[0], [1], [2]], [1, 3, 5]).predict([[3]])
assert not {{"joblib", "narwhals", "sklearn"}} & set(sys.modules)
with threadpoolctl.threadpool_limits(1):
    assert gdfast.build_info()["threads"] == 1
"""
    subprocess.run([sys.executable, "-P", "-c", program], check=True)
