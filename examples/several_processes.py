"""One SVM over several processes. Start each as: python several_processes.py HOST:PORT PROCESSES NUMBER

With no arguments it runs in one process.
"""

import sys

import jax
import numpy as np

import jkernels as jk


def make_rows(number):
    """Stands for reading this process's part of the data."""
    X = np.random.default_rng(number).standard_normal((1024, 2), np.float32)
    return X, np.where((X**2).sum(1) < 1.4, 1, -1)


def main(coordinator=None, processes=1, number=0):
    if coordinator:
        jax.distributed.initialize(
            coordinator, int(processes), int(number), coordinator_bind_address=coordinator
        )
    mesh = jax.make_mesh((jax.device_count(),), ("rows",))
    by_rows = jax.NamedSharding(mesh, jax.P("rows"))
    X, y = jax.make_array_from_process_local_data(by_rows, make_rows(int(number)))

    model = jk.fit_svm(jk.rbf(0.5), X, y, C=10.0)
    assert jk.predict(model, [[0.0, 0.0], [2.0, 2.0]]).tolist() == [1, -1]
    print("objective", model.info.objective)

    def loss(gamma, X, y):
        model = jk.fit_ridge(jk.rbf(gamma), X, y, alpha=1.0)
        return ((jk.predict(model, X) - y.astype(float)) ** 2).mean()

    print("slope", jax.jit(jax.grad(loss))(0.5, X, y))


if __name__ == "__main__":
    main(*sys.argv[1:])
