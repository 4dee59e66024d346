"""The table for one H100. ThunderSVM's and KeOps's times are from a separate run on that kind of card.

svm:DATA is a fit, matvec:FEATURES a Gaussian product of 102,400² entries, ridge:DATA runs beside PyTorch's
Cholesky solve, and gradient:DATA is `value_and_grad` beside the fit and prediction alone.
"""

from functools import partial

import jax
import numpy as np

import jkernels as jk
from benchmarks import ours, report
from benchmarks.data import Problem, load
from benchmarks.options import Options, split_case
from benchmarks.processes import Result, Setup, Work, measure
from benchmarks.suites.gradients import validation_loss

THUNDERSVM = {
    "magic": 0.20,
    "adult": 0.31,
    "web": 0.69,
    "fashion2": 2.98,
    "letter": 2.89,
    "fashion": 12.0,
    "synth500k": 36.4,
}
KEOPS = {"3": 0.0071, "16": 0.0268}
BUNDLED = ["svm:synth500k", "matvec:3", "matvec:16", "ridge:synth-regression", "gradient:synth"]
CASES = [*(f"svm:{name}" for name in THUNDERSVM), "matvec:3", "matvec:16", "ridge:protein", "gradient:adult"]

Row = tuple[Result | None, str, float | None]  # ours, the rival, and its seconds


def run(cases: list[str], options: Options) -> bool:
    report.header("case", "compiling, s", "warm, s", "rival", "its time, s", "our speed")
    finished = True
    for case in cases:
        kind, name = split_case(case, KINDS)
        result, rival, seconds = KINDS[kind](name, options)
        if result is None:
            finished = False
            report.row(case, "failed")
            continue
        theirs = (f"{seconds:.3g}", report.ratio(seconds / result.fit.best)) if seconds else ("", "")
        report.row(case, f"{result.fit.compiling:.2g}", report.seconds(result.fit), rival, *theirs)
    return finished


def _svm(name: str, options: Options) -> Row:
    problem = load(name, options)
    setup = partial(ours.fit_and_predict, "fit_svm", C=problem.C)
    return measure(setup, problem, options.repeats), "ThunderSVM", THUNDERSVM.get(name)


def _matvec(features: str, options: Options) -> Row:
    result = measure(partial(_product, int(features)), load("synth500k", options), options.repeats)
    return result, "KeOps", KEOPS.get(features)


def _product(features: int, problem: Problem) -> Work:
    X, v = jax.device_put((problem.X[:102_400, :features], problem.y[:102_400].astype(np.float32)))
    return Work(partial(jax.jit(jk.gram_matvec), jk.rbf(1 / features), X, X, v))


def _ridge(name: str, options: Options) -> Row:
    return _beside(ours.ridge, "PyTorch", _torch_ridge, load(name, options), options)


def _torch_ridge(problem: Problem) -> Work:
    import torch

    def solve() -> np.ndarray:
        X, y = (torch.as_tensor(values, device="cuda") for values in (problem.X, problem.y))
        K = torch.cdist(X, X).square_().mul_(-problem.gamma).exp_()
        K.diagonal().add_(problem.alpha)
        return torch.cholesky_solve(y[:, None], torch.linalg.cholesky(K)).cpu().numpy()

    return Work(solve)


def _gradient(name: str, options: Options) -> Row:
    with_gradient, alone = (partial(validation_loss, grad) for grad in (True, False))
    return _beside(with_gradient, "no gradient", alone, load(name, options), options)


def _beside(setup: Setup, rival: str, their_setup: Setup, problem: Problem, options: Options) -> Row:
    result, theirs = (measure(each, problem, options.repeats) for each in (setup, their_setup))
    return result, rival, theirs and theirs.fit.best


KINDS = {"svm": _svm, "matvec": _matvec, "ridge": _ridge, "gradient": _gradient}
