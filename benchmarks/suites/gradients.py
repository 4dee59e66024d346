"""What the gradient of a validation loss adds to an SVM's fit and predict. A case is two-class data."""

from functools import partial

import jax
import numpy as np

import jkernels as jk
from benchmarks import report
from benchmarks.data import Problem, load
from benchmarks.options import Options
from benchmarks.processes import Work, measure

CASES = ["magic", "adult"]
BUNDLED = ["synth", "synth-sparse"]


def run(cases: list[str], options: Options) -> bool:
    titles = ("fit and predict, s", "value_and_grad, s", "cost", "peak, MiB", "loss", "gradient's norm")
    report.header("case", *titles)
    ratios = []
    for case in cases:
        problem = load(case, options)
        alone, both = (
            measure(partial(validation_loss, grad), problem, options.repeats) for grad in (False, True)
        )
        if alone is None or both is None:
            report.row(case, "failed")
            continue
        ratios.append(both.fit.best / alone.fit.best)
        loss, gradient = both.output
        times = f"{alone.fit.best:.3g}", f"{both.fit.best:.3g}", report.ratio(ratios[-1])
        memory = f"{report.mebibytes(alone.memory)} and {report.mebibytes(both.memory)}"
        report.row(case, *times, memory, f"{loss:.5f}", f"{np.linalg.norm(gradient):.3g}")
    report.row("geometric mean", "", "", report.mean_ratio(ratios), "", "", "")
    print("\nOne γ per feature. Both are jitted, and compiled beforehand.")
    return len(ratios) == len(cases)


def validation_loss(grad: bool, problem: Problem) -> Work:
    def loss(gamma: jax.Array, X: jax.Array, y: jax.Array, X_val: jax.Array, y_val: jax.Array) -> jax.Array:
        model = jk.fit_svm(jk.rbf(gamma), X, y, C=problem.C)
        return jax.nn.softplus(-y_val * jk.decision_function(model, X_val)).mean()

    y, y_val = (np.where(labels == problem.y.max(), 1, -1) for labels in (problem.y, problem.y_test))
    gamma = np.full(problem.X.shape[1], problem.gamma, np.float32)
    arguments = gamma, problem.X, y, problem.X_test, y_val
    # Compiled ahead, so that the ratio is fair even for a run too slow to repeat.
    compiled = jax.jit(jax.value_and_grad(loss) if grad else loss).lower(*arguments).compile()
    return Work(lambda: compiled(*arguments))
