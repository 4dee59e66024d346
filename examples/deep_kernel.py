"""Train a small network through an SVM: its features learn to make two rings linearly separable."""

import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import make_circles

import jkernels as jk

(X, y), held_out, (X_test, y_test) = (
    make_circles(200, noise=0.1, factor=0.4, random_state=seed) for seed in range(3)
)
rng = np.random.default_rng(0)
weights = {"W": rng.normal(size=(2, 8)), "b": np.zeros(8), "V": rng.normal(size=(8, 2)) / 3}


def network(x, W, b, V):
    return jnp.tanh(x @ W + b) @ V


def fit(k, X, y, **options):
    return jk.fit_svm(k, X, y, **options)


k = jk.warp(jk.linear(), network, **weights)  # the weights are the kernel's leaves
tuned = jk.tune(fit, k, X, y, validation=held_out, optimizer=optax.adam(0.05), steps=60)

before, after = ((jk.predict(model, X_test) == y_test).mean() for model in (fit(k, X, y), tuned.model))
print(f"Test accuracy went from {before:.1%} to {after:.1%}")
assert before < 0.8 and after > 0.95
