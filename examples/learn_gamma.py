"""Learn an SVM's γ and C by following the gradient of a validation loss through the fit."""

from sklearn.datasets import make_moons

import jkernels as jk

X, y = make_moons(300, noise=0.2, random_state=0)
X_test, y_test = make_moons(1000, noise=0.2, random_state=1)


def fit(params, X, y, **options):  # the options let each fit start from the last one
    return jk.fit_svm(params["kernel"], X, y, C=params["C"], **options)


start = {"kernel": jk.rbf(gamma=0.01), "C": 1.0}  # so wide that the boundary is a straight line
tuned = jk.tune(fit, start, X, y)

before, after = ((jk.predict(model, X_test) == y_test).mean() for model in (fit(start, X, y), tuned.model))
print(f"{len(tuned.history)} steps reached {tuned.params['kernel']} and C={tuned.params['C']:.3g}")
print(f"Test accuracy went from {before:.1%} to {after:.1%}")
assert before < 0.85 and after > 0.95
