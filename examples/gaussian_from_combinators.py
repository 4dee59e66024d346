"""Build the Gaussian kernel from the linear one, by steps that each keep a kernel positive semidefinite."""

import math

import numpy as np

import jkernels as jk

X = np.random.default_rng(0).uniform(-1, 1, (50, 2))
gamma = 0.5
gaussian = np.asarray(jk.gram(jk.rbf(gamma), X))

# exp(−γ ‖x − z‖²) = exp(2γ x·z) / √(exp(2γ x·x) exp(2γ z·z))
scaled = 2 * gamma * jk.linear()
built = jk.normalize(jk.exp(scaled))
error = abs(np.asarray(jk.gram(built, X)) - gaussian).max()
print(f"{built}: error {error:.1e}")
assert error < 1e-5

# exp is itself a limit of sums and products, so the Gaussian holds polynomials of every degree.
errors = []
for degree in (1, 3, 10):
    series = jk.power_series(scaled, [1 / math.factorial(n) for n in range(degree + 1)])
    errors.append(abs(np.asarray(jk.gram(jk.normalize(series), X)) - gaussian).max())
    print(f"The series up to degree {degree}: error {errors[-1]:.1e}")
assert errors[0] > errors[1] > errors[2] and errors[2] < 1e-4
