"""Learn the weights of a sum of kernels, to find which cycle a rising series follows."""

import numpy as np

import jkernels as jk

rng = np.random.default_rng(0)
t = rng.uniform(0, 10, size=(100, 1))
series = lambda t: 0.3 * t[:, 0] + np.sin(2 * np.pi * t[:, 0] / 1.7)
y = series(t) + rng.normal(scale=0.1, size=100)

parts = {"trend": jk.linear(), **{f"period {p}": jk.periodic(p, lengthscale=2.0) for p in (1.0, 1.7, 2.9)}}


def fit(weights, X, y):
    k = jk.add(*(weights[name] * part for name, part in parts.items()))
    return jk.fit_ridge(k, X, y, alpha=1.0)


tuned = jk.tune(fit, dict.fromkeys(parts, jk.positive(0.1)), t, y)

future = np.linspace(10, 15, 50)[:, None]
error = abs(jk.predict(tuned.model, future) - series(future)).max()
print({name: round(float(weight), 3) for name, weight in tuned.params.items()})
print(f"Largest error of the forecast: {error:.2f}")
assert tuned.params["period 1.7"] > 10 * max(tuned.params["period 1.0"], tuned.params["period 2.9"])
assert error < 0.2
