"""The kernel perceptron."""

from typing import Any, Self

import jax
from sklearn.utils import check_random_state

from jkernels.learners.perceptron import fit_perceptron
from jkernels.sklearn.base import parameters
from jkernels.sklearn.support import SupportClassifier


@parameters
class KernelPerceptron(SupportClassifier):
    """A perceptron for each pair of classes, fitted by `fit_perceptron`.

    The kernel's parameters and the fitted attributes are `SVC`'s. The rest are those of
    `sklearn.linear_model.Perceptron`, and `average` returns the mean of the models visited.
    """

    eta0: float = 1.0
    break_ties: bool = True
    max_iter: int = 1000
    fit_intercept: bool = True
    average: bool = False
    shuffle: bool = True
    random_state: Any = 0

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        self._fit_classes(
            fit_perceptron,
            X,
            y,
            sample_weight,
            eta=self.eta0,
            max_epochs=self.max_iter,
            fit_intercept=self.fit_intercept,
            average=self.average,
            key=jax.random.key(seed) if self.shuffle else None,
        )
        return self
