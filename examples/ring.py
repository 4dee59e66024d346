"""No line separates a ring from its centre. A quadratic map does, and a kernel does the same without it."""

import tempfile

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_circles

import jkernels as jk
from jkernels import plot

X, y = make_circles(120, noise=0.09, factor=0.4, random_state=0)


def quadratic_map(x):
    """φ(x), with φ(x)·φ(z) = (x·z + 1)²."""
    return jk.polynomial_features(x[None], degree=2)[0]


kernels = {
    "a line": jk.linear(),
    "a line after the quadratic map": jk.warp(jk.linear(), quadratic_map),
    "the kernel (x·z + 1)²": jk.polynomial(degree=2),
}
figure, axes = plt.subplots(1, 3, figsize=(10, 3.6), layout="constrained")
decisions = []
for ax, (title, k) in zip(axes, kernels.items(), strict=True):
    model = jk.fit_svm(k, X, y, C=3.0)
    decisions.append(jk.decision_function(model, X))
    accuracy = (jk.predict(model, X) == y).mean()
    plot.decision_boundary(model, X, y, ax=ax).set(title=f"{title}: {accuracy:.0%}", xticks=[], yticks=[])

line, explicit, implicit = map(np.asarray, decisions)
assert ((line > 0) == y).mean() < 0.75 and ((implicit > 0) == y).mean() > 0.98
assert np.allclose(explicit, implicit, atol=0.01)

figure.savefig(path := f"{tempfile.mkdtemp()}/ring.png")
print(f"The map and the kernel differ by at most {abs(explicit - implicit).max():.1g}. See {path}")
