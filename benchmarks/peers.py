"""The other libraries, and the settings at which each is tried."""

import importlib
import importlib.util
import sys
from functools import partial
from typing import Any, NamedTuple

from scipy.sparse import csr_matrix, issparse

from benchmarks.data import Problem
from benchmarks.processes import Setup, Work

Rivals = dict[str, dict[str, Setup]]  # by library, then by setting

SVC, SVR, ONE_CLASS = "svm.SVC", "svm.SVR", "svm.OneClassSVM"
RIDGE, NEIGHBORS = "kernel_ridge.KernelRidge", "neighbors.KNeighborsClassifier"


class Peer(NamedTuple):
    package: str
    estimators: tuple[str, ...]
    cache_sizes: tuple[int, ...]  # in MB


PEERS = {
    # LIBSVM fills its cache only as needed, so a larger one never hurts. oneDAL can be faster with less.
    "scikit-learn": Peer("sklearn", (SVC, SVR, ONE_CLASS, RIDGE, NEIGHBORS), (8000,)),
    "scikit-learn-intelex": Peer("sklearnex", (SVC, SVR, NEIGHBORS), (200, 8000)),
}


def installed(names: list[str]) -> list[str]:
    present = [name for name in names if importlib.util.find_spec(PEERS[name].package)]
    for name in sorted(set(names) - set(present)):
        print(f"Skipping {name}, which is not installed.", file=sys.stderr)
    return present


def offering(estimator: str, names: list[str]) -> list[str]:
    return [name for name in names if estimator in PEERS[name].estimators]


def build(name: str, estimator: str, **parameters: Any) -> Any:
    module, _, class_name = estimator.partition(".")
    return getattr(importlib.import_module(f"{PEERS[name].package}.{module}"), class_name)(**parameters)


def fit_and_predict(
    name: str, estimator: str, problem: Problem, *, layout: str = "dense", **parameters: Any
) -> Work:
    model = build(name, estimator, **parameters)
    X, X_test = (csr_matrix(rows) if layout == "CSR" else rows for rows in (problem.X, problem.X_test))
    return Work(lambda: model.fit(X, problem.y), lambda fitted: fitted.predict(X_test))


def svm_rivals(estimator: str, problem: Problem, names: list[str], **parameters: Any) -> Rivals:
    layouts = ["CSR"] if issparse(problem.X) else ["CSR", "dense"] if problem.sparse else ["dense"]
    return {
        name: {
            f"{layout}, {size} MB": partial(
                fit_and_predict, name, estimator, layout=layout, cache_size=size, **parameters
            )
            for layout in layouts
            for size in PEERS[name].cache_sizes
        }
        for name in offering(estimator, names)
    }
