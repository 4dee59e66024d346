"""Move a scikit-learn program over by changing one import, then search over kernels of your own."""

import sklearn.svm
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jkernels as jk
import jkernels.sklearn

X, X_test, y, y_test = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)


def program(SVC, grid):
    search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), grid, cv=3).fit(X, y)
    print(f"{SVC.__module__}: {search.best_params_}, test accuracy {search.score(X_test, y_test):.1%}")
    return search


grid = {"svc__C": [0.1, 1, 100]}
before, after = program(sklearn.svm.SVC, grid), program(jkernels.sklearn.SVC, grid)
assert before.best_params_ == after.best_params_
assert (before.predict(X_test) == after.predict(X_test)).all()

kernels = [jk.rbf(gamma) + 0.05 * jk.linear() for gamma in (0.01, 0.1)]
assert program(jkernels.sklearn.SVC, {"svc__kernel": kernels}).score(X_test, y_test) > 0.95
