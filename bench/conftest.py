"""Times one library on one case, and notes what the report needs."""

import time
import tracemalloc
import warnings

import pytest

SECONDS = 0.3  # of timed calls, or three calls if those take longer


@pytest.fixture(autouse=True)
def quiet():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@pytest.fixture
def measure(benchmark, request):
    """measure(call, error): `error` says how far the call's answer is from the best one."""
    parameters = request.node.callspec.params
    job, case = request.node.originalname.removeprefix("test_"), str(parameters["case"])

    def run(call, error=None, data_bytes=None, **notes):
        answer = call()
        benchmark.group = f"{job}: {case}"
        benchmark.extra_info.update(job=job, case=case, library=parameters["library"], **notes)
        if error is not None:
            benchmark.extra_info["error"] = float(error(answer))
        if parameters["library"].startswith("gdfast"):
            tracemalloc.start()
            call()
            benchmark.extra_info["peak_bytes"] = tracemalloc.get_traced_memory()[1]
            benchmark.extra_info["data_bytes"] = data_bytes
            tracemalloc.stop()
        time.sleep(0.15)  # the threads of other libraries spin for a while after their last job
        started = time.perf_counter()
        call()
        seconds = time.perf_counter() - started
        iterations = max(int(1e-4 / seconds), 1)
        rounds = min(max(int(SECONDS / seconds / iterations), 3 if seconds < 2 else 1), 2000)
        benchmark.pedantic(call, rounds=rounds, iterations=iterations)

    return run


@pytest.fixture
def measure_once(benchmark, request):
    """For a slow call that is already warm. Returns its answer and its time."""
    parameters = request.node.callspec.params
    job, case = request.node.originalname.removeprefix("test_"), str(parameters["case"])

    def run(call, error):
        answer = benchmark.pedantic(call, rounds=1)
        benchmark.group = f"{job}: {case}"
        benchmark.extra_info.update(job=job, case=case, library=parameters["library"])
        benchmark.extra_info["error"] = float(error(answer))
        return answer, benchmark.stats["min"]

    return run


def pytest_benchmark_update_machine_info(config, machine_info):
    import gdfast

    machine_info["gdfast"] = gdfast.build_info()
