"""Generated SVM problems beside LIBSVM, judged in float64. A case is a range of seeds, such as 0-100.

A fit must be right or a clear failure, and must converge wherever LIBSVM does on scaled data with C ≤ 1e4.
"""

import time
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

import jkernels as jk
from benchmarks import report
from benchmarks.options import Options

CASES = BUNDLED = ["0-1000"]

# Most rows and the features, with how often each is drawn. There are few, as each compiles.
SHAPES = {(2, 1): 1, (12, 1): 3, (60, 2): 5, (60, 2000): 2, (320, 10): 5, (320, 100): 2, (1280, 3): 1.5}
SHAPES |= {(1280, 2000): 0.2, (5000, 20): 0.3}
KERNELS = {"rbf": 0.5, "linear": 0.2, "poly": 0.15, "sigmoid": 0.15}
LIBSVM_WORK = 2e9  # its cap is this many steps times rows, and at most its own of 1e7 steps
TOL = 1e-3
FAULTS = "silently wrong", "failed where LIBSVM converged, scaled and C ≤ 1e4"


class Generated(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    kernel: str
    C: float
    gamma: float
    scaled: bool
    traits: list[str]


def generate(seed: int) -> Generated:
    random = np.random.default_rng(seed)
    odds = np.array(list(SHAPES.values()))
    most, features = list(SHAPES)[random.choice(len(odds), p=odds / odds.sum())]
    rows = int(random.integers(max(2, 0.95 * most if most > 64 else most // 3), most + 1))
    X = random.standard_normal((rows, features))
    height = np.sin(2 * X[:, 0]) + X[:, -1] + random.choice([0, 0.3, 3]) * random.standard_normal(rows)
    traits = [name for name in ("unscaled", "constant", "duplicates", "imbalanced") if random.random() < 0.25]
    positives = max(rows // 1000, 1) if "imbalanced" in traits else rows // 2
    y = np.where(height >= np.sort(height)[-positives], 1, -1)
    if "duplicates" in traits:  # a tenth of the rows again, often with the other label
        X[random.permutation(rows)[: rows // 10 + 1]] = X[: rows // 10 + 1]
    if "constant" in traits:
        X[:, random.integers(features)] = 1
    if "unscaled" in traits:
        X = X * 10 ** random.uniform(-2, 3, features) + random.choice([0, 0, 1e2, 1e4], features)
    kernel = str(random.choice(list(KERNELS), p=list(KERNELS.values())))
    gamma = 10 ** random.uniform(-5, 3 if kernel == "rbf" else 0.5) / features
    return Generated(X, y, kernel, 10 ** random.uniform(-4, 6), gamma, "unscaled" not in traits, traits)


def our_kernel(problem: Generated) -> jk.Kernel:
    gamma = problem.gamma
    kernels = jk.rbf(gamma), jk.linear(), jk.polynomial(3, gamma, 1.0), jk.sigmoid(gamma, 1.0)
    return dict(zip(KERNELS, kernels, strict=True))[problem.kernel]


def exact_gram(problem: Generated, origin: np.ndarray) -> np.ndarray:
    X, gamma = problem.X - origin, problem.gamma
    if problem.kernel == "rbf":
        return np.exp(-gamma * cdist(X, X, "sqeuclidean"))
    if problem.kernel == "linear":
        return X @ X.T
    return (gamma * X @ X.T + 1) ** 3 if problem.kernel == "poly" else np.tanh(gamma * X @ X.T + 1)


def libsvm(problem: Generated) -> np.ndarray | None:
    """Its coefficients, if it converged."""
    steps = int(min(LIBSVM_WORK / len(problem.X), 1e7))
    svc = SVC(kernel=problem.kernel, C=problem.C, gamma=problem.gamma, coef0=1, max_iter=steps, tol=TOL)
    try:
        svc.fit(problem.X, problem.y)
    except ValueError:  # its coefficients were not finite
        return None
    beta = np.zeros(len(problem.X))
    beta[svc.support_] = svc.dual_coef_[0]
    return None if svc.fit_status_ else beta


def faults_of(problem: Generated, model: jk.Model, theirs: np.ndarray | None) -> tuple[list[str], float]:
    """What is wrong with a model that claims to have converged, and its gap in float64."""
    K, y, C = exact_gram(problem, np.asarray(model.origin)), problem.y, problem.C
    beta = np.zeros(len(y))
    beta[np.asarray(model.support)] = model.coef
    sums = K @ beta
    gradient, share = y - sums, beta * y / C
    can_rise, can_fall = (
        np.where(y > 0, share < 1 - 1e-6, share > 0),
        np.where(y > 0, share > 0, share < 1 - 1e-6),
    )
    gap = gradient[can_rise].max() - gradient[can_fall].min()
    rounding = 4 * np.finfo(np.float32).eps * (abs(K) @ abs(beta)).max()
    decisions = np.asarray(jk.decision_function(model, problem.X), float)
    free = can_rise & can_fall
    objective = lambda beta: beta @ (y - K @ beta / 2)
    checks = {
        "gap": gap <= 1.01 * TOL + rounding,
        "feasibility": abs(beta.sum()) <= 1e-6 * abs(beta).sum()
        and 0 <= share.min() <= share.max() <= 1 + 1e-6,
        "decisions": np.ptp(decisions - sums) <= TOL + rounding,
        "intercept": (abs(decisions - y)[free] <= 2 * TOL + rounding).all(),
        "objective": theirs is None
        or problem.kernel == "sigmoid"  # it has several local optima
        or objective(beta) >= objective(theirs) - 1e-3 * abs(objective(theirs)) - rounding * abs(beta).sum(),
    }
    return [name for name, passed in checks.items() if not passed], gap


def judge(problem: Generated) -> tuple[str, str, float]:
    """The verdict, its details, and the seconds that our fit took."""
    theirs, started = libsvm(problem), time.perf_counter()
    try:
        model = jk.fit_svm(our_kernel(problem), problem.X, problem.y, C=problem.C, tol=TOL)
        failure = None if model.info.converged else f"warned: {jk.Status(int(model.info.status)).name}"
    except ValueError as error:
        failure = f"raised: {error}"
    seconds = time.perf_counter() - started
    if failure is None:
        faults, gap = faults_of(problem, model, theirs)
        return FAULTS[0] if faults else "right", f"{faults}, gap {gap:.2g}", seconds
    if theirs is None:
        return "clear failure, and LIBSVM failed too", failure, seconds
    return (
        FAULTS[1] if problem.scaled and problem.C <= 1e4 else "clear failure, where LIBSVM ended",
        failure,
        seconds,
    )


def run(cases: list[str], _: Options) -> bool:
    warnings.simplefilter("ignore")
    counts, longest = Counter(dict.fromkeys(["right", *FAULTS], 0)), 0.0
    for seed in (seed for case in cases for seed in range(*map(int, case.split("-")))):
        verdict, details, seconds = judge(problem := generate(seed))
        counts[verdict] += 1
        longest = max(longest, seconds)
        if verdict != "right":
            settings = f"{problem.kernel}, {problem.X.shape}, C={problem.C:.2g}, gamma={problem.gamma:.2g}"
            print(f"{seed}: {verdict}: {settings}, {problem.traits}, {seconds:.1f} s: {details}", flush=True)
    print()
    report.header("verdict", "problems")
    for verdict, count in counts.items():
        report.row(verdict, str(count))
    print(f"\nOur longest fit took {longest:.0f} s.")
    return not any(counts[fault] for fault in FAULTS)
