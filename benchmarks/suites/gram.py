"""The cost of a Gram entry at 123 features, for composed and users' kernels beside the built-in Gaussian."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import numpy as np

import jkernels as jk
from benchmarks import report
from benchmarks.data import Problem, load
from benchmarks.options import Options, choose
from benchmarks.processes import Work, measure

KERNELS: dict[str, Callable[[float], jk.Kernel]] = {
    "rbf": jk.rbf,
    "composed": lambda gamma: 0.5 * jk.rbf(gamma) + 0.5 * jk.normalize(jk.polynomial(3, gamma)),
    "radial-smooth": lambda gamma: jk.radial(lambda r, gamma: 1 / (1 + gamma * r**2), gamma=gamma),
    # Its kink at 0 magnifies rounding in small distances, which takes more care to avoid.
    "radial-exp": lambda gamma: jk.radial(lambda r, rate: jnp.exp(-rate * r), rate=gamma**0.5),
}
ROWS = {"gram": 4096, "gram_matvec": 16_384}
CASES = BUNDLED = list(KERNELS)


def run(cases: list[str], options: Options) -> bool:
    names = dict.fromkeys(["rbf", *(choose(case, KERNELS) for case in cases)])
    problem = load("synth-wide", options)
    report.header("function", "kernel", "ns per entry", "cost beside rbf")
    ratios = []
    for function, rows in ROWS.items():
        costs = {}
        for name in names:
            result = measure(partial(_entries, function, name, rows), problem, options.repeats)
            if result is None:
                return False
            costs[name] = 1e9 * result.fit.best / rows**2
            label = f"{function}, {rows:,}²"
            report.row(label, name, f"{costs[name]:.3g}", report.ratio(costs[name] / costs["rbf"]))
        ratios += [cost / costs["rbf"] for name, cost in costs.items() if name != "rbf"]
    if ratios:
        report.row("geometric mean", "all but rbf", "", report.mean_ratio(ratios))
    return True


def _entries(function: str, name: str, rows: int, problem: Problem) -> Work:
    k, X, v = KERNELS[name](problem.gamma), problem.X[:rows], problem.y[:rows].astype(np.float32)
    call = partial(jk.gram, k, X) if function == "gram" else partial(jk.gram_matvec, k, X, X, v)
    return Work(call, lambda _: None)  # the matrix need not travel back
