"""Train one SVM three ways: by the default solver, by solver="full", and by the ascent written out.

In signed coefficients β = yα the dual is: maximise y·β − ½ βᵀKβ, with 0 ≤ α ≤ C and Σβ = 0.
"""

import jax
import jax.numpy as jnp
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

import jkernels as jk

X, labels = load_breast_cancer(return_X_y=True)
X, y = scale(X), 2.0 * labels - 1
k, C = jk.rbf(gamma=0.1), 1.0

K = jk.gram(k, X)
lo, hi = jnp.minimum(C * y, 0), jnp.maximum(C * y, 0)
step_size = 1 / jnp.linalg.eigvalsh(K)[-1]  # short enough that every step ascends


def step(_, beta):
    return jk.project_box_hyperplane(beta + step_size * (y - K @ beta), lo, hi)


# A GPU's default precision for products is too low to find the optimum.
with jax.default_matmul_precision("highest"):
    beta = jax.lax.fori_loop(0, 2000, step, jnp.zeros(len(y)))
    objective = y @ beta - beta @ K @ beta / 2
print(f"written out: objective {objective:.4f}")

# "full" is the loop above with momentum. "block", the default, ascends on a few coordinates at a time.
for solver in ("full", "block"):
    info = jk.fit_svm(k, X, y, C=C, solver=solver).info
    print(f"{solver:>11}: objective {info.objective:.4f}, KKT gap {info.gap:.1e}, {info.iterations} steps")
    assert jnp.isclose(info.objective, objective, rtol=1e-4)
