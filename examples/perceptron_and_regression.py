"""One kernel, three learners: the perceptron, ridge regression and support vector regression."""

import tempfile

import matplotlib.pyplot as plt
import numpy as np

import jkernels as jk
from jkernels import plot

rng, k = np.random.default_rng(0), jk.rbf(gamma=1.0)
figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")

X = rng.uniform(-2, 2, (100, 2))
quadrants = np.where(X[:, 0] * X[:, 1] > 0, "same sign", "opposite signs")
perceptron = jk.fit_perceptron(k, X, quadrants)
print(f"The perceptron made no mistake in pass {perceptron.info.iterations}")
assert (jk.predict(perceptron, X) == quadrants).all()
plot.decision_boundary(perceptron, X, quadrants, ax=left).set_title("perceptron")

X = rng.uniform(-3, 3, (100, 1))
truth = np.sinc(X[:, 0])
y = truth + 0.1 * rng.standard_normal(len(X))
ridge, svr = jk.fit_ridge(k, X, y, alpha=0.05), jk.fit_svr(k, X, y, C=3.0, epsilon=0.15)
for name, model, epsilon, ax in (("ridge", ridge, 0.0, middle), ("SVR", svr, 0.15, right)):
    error = np.sqrt(np.mean((np.asarray(jk.predict(model, X)) - truth) ** 2))
    print(f"{name} keeps {len(model.points)} points, and is {error:.3f} from the truth")
    assert error < 0.06, "The fit is nearer to the truth than the noisy data is."
    plot.regression(model, X, y, epsilon=epsilon, ax=ax).set_title(name)
assert len(svr.points) < len(ridge.points) / 3

figure.savefig(path := f"{tempfile.mkdtemp()}/learners.png")
print(f"See {path}")
