"""Your own kernel, on DNA: find the sequences that hold a motif, wherever it lies."""

import jax.numpy as jnp
import numpy as np

import jkernels as jk

rng, length = np.random.default_rng(0), 30
motif = ["ACGT".index(base) for base in "GATTACA"]
X, y = rng.integers(4, size=(400, length)), rng.random(400) < 0.5
for row in np.flatnonzero(y):
    start = rng.integers(length - len(motif) + 1)
    X[row, start : start + len(motif)] = motif


def shared_words(x, z, size):
    """The spectrum kernel: how many pairs of places in x and z start the same word of `size` letters."""
    words = lambda letters: sum(4**i * letters[i : len(letters) - size + 1 + i] for i in range(size))
    return jnp.sum(words(x)[:, None] == words(z)[None, :])


def accuracy(k):
    model = jk.fit_svm(k, X[:250], y[:250], C=10.0)
    print(f"{k}: {(share := (jk.predict(model, X[250:]) == y[250:]).mean()):.0%}")
    return share


assert accuracy(jk.normalize(jk.kernel(shared_words, size=6))) > 0.95
assert accuracy(jk.rbf(jk.default_gamma(X))) < 0.7, "Comparing place by place misses a motif that moves."
