"""Behaviour that only separate processes can show."""

import contextlib
import os
import runpy
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from reference import close, gaussian, libsvm, libsvm_objective, slope

EXAMPLE = Path(__file__).parents[1] / "examples" / "several_processes.py"

ENDLESS_FIT = """
import signal, numpy as np, jkernels as jk
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
X = np.random.default_rng(0).normal(size=(3000, 3))
y = np.arange(3000) % 3
fit = lambda **options: jk.fit_svm(jk.rbf(1.0), X, y, **options)
fit(C=0.01)
try:
    print("started", flush=True)
    fit(C=1e8, max_iter=2**31 - 1)
except KeyboardInterrupt:
    print("usable", bool(fit(C=0.01).info.converged))
"""


@contextlib.contextmanager
def started(*arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("XLA_", "JAX_"))}
    command, environment["JAX_PLATFORMS"] = [sys.executable, *map(str, arguments)], "cpu"
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_two_processes_fit_and_differentiate_together():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    with started(EXAMPLE, address, 2, 0) as first, started(EXAMPLE, address, 2, 1) as second:
        outputs = [process.communicate(timeout=300)[0] for process in (first, second)]

    X, y = map(np.concatenate, zip(*map(runpy.run_path(str(EXAMPLE))["make_rows"], (0, 1)), strict=True))

    def ridge_loss(gamma):
        inverse = np.linalg.solve(gaussian(gamma, X) + np.eye(len(X)), np.stack([y, np.ones(len(X))], 1))
        coef = inverse[:, 0] - inverse[:, 1] * inverse[:, 0].sum() / inverse[:, 1].sum()
        return (coef**2).mean()  # at alpha = 1 the coefficients are the residuals

    for output in outputs:
        figures = dict(
            line.split() for line in output.splitlines() if line.startswith(("objective", "slope"))
        )
        close(float(figures["objective"]), libsvm_objective(libsvm(X, y, 0.5, C=10)), 1e-4)
        close(float(figures["slope"]), slope(ridge_loss, 0.5), 1e-3)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_stops_a_fit_in_threads_and_leaves_the_process_usable():
    with started("-c", ENDLESS_FIT) as process:
        assert process.stdout.readline() == "started\n"
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0] == "usable True\n"


FORKED = """
import multiprocessing, warnings, jkernels as jk
warnings.simplefilter("ignore")
model = jk.fit_svm(jk.rbf(1.0), [[0.0], [1.0]], [0, 1])
with multiprocessing.get_context("fork").Pool(1) as pool:
    try:
        pool.apply_async(jk.predict, (model, [[0.5]])).get(60)
    except RuntimeError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_is_told_to_spawn():
    with started("-c", FORKED) as process:
        assert '"spawn"' in process.communicate(timeout=120)[0]
