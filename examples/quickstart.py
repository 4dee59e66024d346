"""Compose a kernel, and train an SVM with it on handwritten digits."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jkernels as jk

X, y = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(X / 16, y, random_state=0)

k = 0.5 * jk.rbf(gamma=0.2) + 0.5 * jk.normalize(jk.polynomial(degree=3))
model = jk.fit_svm(k, X, y, C=10.0)

accuracy = (jk.predict(model, X_test) == y_test).mean()
print(f"Test accuracy {accuracy:.1%}, with {len(model.support)} of {len(X)} rows as support vectors")
assert accuracy > 0.98
