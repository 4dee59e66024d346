"""Give each feature its own γ, and let tuning find the two of ten that matter."""

import numpy as np

import jkernels as jk

X = np.random.default_rng(0).normal(size=(300, 10))
y = X[:, 2] * X[:, 7] > 0  # neither feature tells anything alone


def fit(params, X, y, **options):
    return jk.fit_svm(params["kernel"], X, y, C=params["C"], **options)


tuned = jk.tune(fit, {"kernel": jk.rbf(gamma=np.full(10, 0.1)), "C": 1.0}, X, y, folds=2)

gamma = np.asarray(tuned.params["kernel"].gamma)
print("γ by feature:", gamma.round(3))
assert gamma[[2, 7]].min() > 10 * np.delete(gamma, [2, 7]).max()
