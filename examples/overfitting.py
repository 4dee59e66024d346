"""Boundaries bend more as the degree or γ grows, until they fit the noise."""

import tempfile

import matplotlib.pyplot as plt
from sklearn.datasets import make_moons

import jkernels as jk
from jkernels import plot

X, y = make_moons(100, noise=0.3, random_state=0)
X_test, y_test = make_moons(1000, noise=0.3, random_state=1)

families = [
    # Normalised, or a high degree would overflow.
    {f"degree {degree}": jk.normalize(jk.polynomial(degree)) for degree in (1, 4, 100)},
    {f"γ = {gamma}": jk.rbf(gamma) for gamma in (0.02, 1, 50)},
]
figure, axes = plt.subplots(2, 3, figsize=(11, 6.5), layout="constrained")
for row, kernels in zip(axes, families, strict=True):
    train, test = [], []
    for ax, (name, k) in zip(row, kernels.items(), strict=True):
        model = jk.fit_svm(k, X, y, C=10.0)
        train.append((jk.predict(model, X) == y).mean())
        test.append((jk.predict(model, X_test) == y_test).mean())
        print(title := f"{name}: train {train[-1]:.0%}, test {test[-1]:.0%}")
        plot.decision_boundary(model, X, y, ax=ax).set(title=title, xticks=[], yticks=[])

    assert train[0] < train[1] < train[2], "Training accuracy keeps rising,"
    assert test[0] < test[1] > test[2], "but test accuracy peaks in the middle."

figure.savefig(path := f"{tempfile.mkdtemp()}/overfitting.png")
print(f"See {path}")
