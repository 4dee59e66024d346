"""The data sets, each with the preprocessing and hyperparameters that every library gets.

The folder of data holds NAME.npz, with arrays X, y, X_test and y_test, for adult, web, magic, letter,
satimage, housing, protein, ijcnn, covtype and flights, and
LIBSVM's text files heart_scale, svmguide1 and svmguide1.t.
"""

import gzip
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn import datasets
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import MinMaxScaler, StandardScaler, normalize

from benchmarks.options import Options, UsageError, choose

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")

Split = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # X, y, X_test, y_test


class Problem(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    gamma: float
    C: float
    alpha: float

    @property
    def regression(self) -> bool:
        return self.y.dtype.kind == "f"

    @property
    def sparse(self) -> bool:
        return sparse.issparse(self.X) or np.count_nonzero(self.X) < 0.2 * self.X.size

    def score(self, predictions: np.ndarray) -> float:
        """Test RMSE, or accuracy in percent."""
        if self.regression:
            return float(np.sqrt(np.mean((predictions - self.y_test) ** 2)))
        return float(100 * np.mean(predictions == self.y_test))

    def show(self, score: float) -> str:
        return f"RMSE {score:.4f}" if self.regression else f"{score:.3f} %"


class DataSet(NamedTuple):
    read: Callable[[Options], Split]
    scaler: StandardScaler | MinMaxScaler | None
    gamma: float
    C: float = 1.0
    alpha: float = 0.1


def load(name: str, options: Options) -> Problem:
    """A data set as float32. `magic-3k` is the first 3,000 training rows of magic."""
    base, *thousands = re.split(r"-(\d+)k$", name)
    source = DATA_SETS[choose(base, DATA_SETS)]
    X, y, X_test, y_test = source.read(options)
    if source.scaler is not None:
        X = source.scaler.fit_transform(X.astype(np.float64))
        X_test = source.scaler.transform(X_test.astype(np.float64))
    if y.dtype.kind == "f":  # centred, as scikit-learn's kernel ridge has no intercept
        y, y_test = ((targets - y.mean()).astype(np.float32) for targets in (y, y_test))
    rows = slice(1000 * int(thousands[0]) if thousands else None)
    as_float32 = sparse.csr_matrix if sparse.issparse(X) else np.ascontiguousarray
    X, X_test = (as_float32(features, dtype=np.float32) for features in (X[rows], X_test))
    return Problem(X, y[rows], X_test, y_test, source.gamma, source.C, source.alpha)


def _path(name: str, options: Options) -> Path:
    if options.data is None:
        raise UsageError(f"Give --data, the folder that holds {name}.")
    return options.data / name


def _npz(name: str, options: Options) -> Split:
    with np.load(_path(f"{name}.npz", options)) as arrays:
        return arrays["X"], arrays["y"], arrays["X_test"], arrays["y_test"]


def _svmlight(train: str, test: str, options: Options) -> Split:
    X, y, X_test, y_test = datasets.load_svmlight_files([_path(train, options), _path(test, options)])
    return X.toarray(), y.astype(int), X_test.toarray(), y_test.astype(int)


def _idx(path: Path) -> np.ndarray:
    """An IDX file of bytes: the fourth gives the rank, and big-endian sizes follow."""
    with gzip.open(path) as file:
        shape = np.frombuffer(file.read(4 * file.read(4)[3]), ">u4")
        return np.frombuffer(file.read(), np.uint8).reshape(shape)


def _fashion(options: Options) -> Split:
    def part(name: str) -> tuple[np.ndarray, np.ndarray]:
        images = _idx(options.fashion / f"{name}-images-idx3-ubyte.gz")
        labels = _idx(options.fashion / f"{name}-labels-idx1-ubyte.gz")
        return images.reshape(len(images), -1) / np.float32(255), labels

    return *part("train"), *part("t10k")


def _fashion2(options: Options) -> Split:
    X, y, X_test, y_test = _fashion(options)
    sign = np.array([1 if label in (0, 2, 4) else -1 for label in range(10)])
    return X, sign[y], X_test, sign[y_test]


def _hold_out(X: np.ndarray, y: np.ndarray) -> Split:
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.25, random_state=0)
    return X, y, X_test, y_test


def _bundled(loader: Callable[..., tuple[np.ndarray, np.ndarray]], _: Options) -> Split:
    return _hold_out(*loader(return_X_y=True))


def _waves(rows: int, features: int, _: Options, *, regression: bool = False) -> Split:
    """Gaussian features, and a noisy sum of eight plane waves or its sign."""
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, features), np.float32)
    directions = random.standard_normal((features, 8)) / np.sqrt(features)

    def respond(points: np.ndarray) -> np.ndarray:
        height = np.sin(2 * points @ directions).sum(1) + random.normal(0, 0.3, len(points))
        return height if regression else np.where(height > 0, 1, -1)

    y = respond(X)
    X_test = random.standard_normal((min(rows // 4, 10_000), features), np.float32)
    return X, y, X_test, respond(X_test)


def _indicators(_: Options) -> Split:
    """Binary features, as many and as sparse as adult's."""
    random = np.random.default_rng(0)
    X = random.random((10_000, 123)) < 0.11
    height = X @ random.standard_normal(123) + random.standard_normal(len(X))
    return _hold_out(X, np.where(height > np.median(height), 1, -1))


def _covtype2(options: Options) -> Split:
    X, y, X_test, y_test = _npz("covtype", options)
    return X, y == 2, X_test, y_test == 2


def _clusters(sizes: list[int], features: int, spread: float, _: Options, *, binary: bool = False) -> Split:
    """A Gaussian cluster of each size, and about 1,000 test rows."""
    random, y = np.random.default_rng(0), np.arange(len(sizes)).repeat(sizes)
    y, y_test, means = (
        random.permutation(y),
        random.choice(y, 1000),
        random.normal(size=(len(sizes), features)),
    )
    X, X_test = (means[each] + spread * random.normal(size=(len(each), features)) for each in (y, y_test))
    return (spread < X, y, X_test > spread, y_test) if binary else (X, y, X_test, y_test)


def _text(_: Options) -> Split:
    """Hashed words by Zipf's law, in documents whose lengths run from a few words to many thousands."""
    random, count = np.random.default_rng(0), 21_000
    y, lengths = random.integers(2, size=count), random.lognormal(4.5, 1.2, count).astype(int) + 3
    owners = np.arange(count).repeat(lengths)
    words = random.zipf(1.2, len(owners)) % 200_000 + 50 * y[owners] * (random.random(len(owners)) < 0.1)
    counts = sparse.csr_matrix((np.ones(len(words)), (owners, words * 2654435761 % 2**20)), (count, 2**20))
    X = normalize(counts.log1p())
    return X[1000:], y[1000:], X[:1000], y[:1000]


STANDARD, PLUS_MINUS_ONE = StandardScaler(), MinMaxScaler((-1, 1))
_svmguide1 = partial(_svmlight, "svmguide1", "svmguide1.t")

DATA_SETS = {
    "adult": DataSet(partial(_npz, "adult"), None, gamma=0.05),
    "web": DataSet(partial(_npz, "web"), None, gamma=0.05, C=5.0),
    "magic": DataSet(partial(_npz, "magic"), STANDARD, gamma=0.1, C=10.0),
    "letter": DataSet(partial(_npz, "letter"), PLUS_MINUS_ONE, gamma=4.0, C=16.0),
    "satimage": DataSet(partial(_npz, "satimage"), PLUS_MINUS_ONE, gamma=1.0, C=16.0),
    "housing": DataSet(partial(_npz, "housing"), STANDARD, gamma=0.3),
    "protein": DataSet(partial(_npz, "protein"), STANDARD, gamma=1.0),
    "heart_scale": DataSet(partial(_svmlight, "heart_scale", "heart_scale"), None, gamma=1 / 13),
    "svmguide1": DataSet(_svmguide1, None, gamma=0.25),
    "svmguide1-scaled": DataSet(_svmguide1, PLUS_MINUS_ONE, gamma=0.25),
    "svmguide1-tuned": DataSet(_svmguide1, PLUS_MINUS_ONE, gamma=2.0, C=2.0),
    "fashion": DataSet(_fashion, None, gamma=0.01, C=10.0),
    "fashion2": DataSet(_fashion2, None, gamma=0.01, C=10.0),
    "ijcnn": DataSet(partial(_npz, "ijcnn"), None, gamma=2.0, C=32.0),
    "covtype": DataSet(partial(_npz, "covtype"), None, gamma=32.0, C=32.0),
    "covtype2": DataSet(_covtype2, None, gamma=32.0, C=32.0),
    "flights": DataSet(partial(_npz, "flights"), STANDARD, gamma=0.125),
    # The rest need no files.
    "cancer-raw": DataSet(partial(_bundled, datasets.load_breast_cancer), None, gamma=1e-5, C=100.0),
    "classes100": DataSet(partial(_clusters, [10] * 100, 128, 2), None, gamma=1e-3),
    "classes300": DataSet(partial(_clusters, [5] * 300, 128, 2), None, gamma=1e-3),
    "classes1000": DataSet(partial(_clusters, [3] * 1000, 128, 2), None, gamma=1e-3),
    "binary3": DataSet(partial(_clusters, [480, 480, 1040], 180, 4, binary=True), None, gamma=1 / 64, C=8.0),
    "unequal7": DataSet(
        partial(_clusters, [34_100, 6750, 2460, 130, 40, 12, 8], 9, 0.4), PLUS_MINUS_ONE, gamma=2.0, C=2048.0
    ),
    "clusters10": DataSet(partial(_clusters, [800] * 10, 16, 0.9), PLUS_MINUS_ONE, gamma=0.5, C=8.0),
    "text": DataSet(_text, None, gamma=1.0),
    "cancer": DataSet(partial(_bundled, datasets.load_breast_cancer), STANDARD, gamma=1 / 30),
    "digits": DataSet(partial(_bundled, datasets.load_digits), None, gamma=0.001, C=10.0),
    "diabetes": DataSet(partial(_bundled, datasets.load_diabetes), STANDARD, gamma=0.02, alpha=1.0),
    "synth": DataSet(partial(_waves, 10_000, 10), None, gamma=0.1, C=10.0),
    "synth-wide": DataSet(partial(_waves, 16_384, 123), None, gamma=1 / 123),
    "synth-sparse": DataSet(_indicators, None, gamma=0.05),
    "synth-regression": DataSet(partial(_waves, 8_000, 8, regression=True), None, gamma=0.3),
    "synth-image": DataSet(partial(_waves, 600_000, 784), None, gamma=1 / 784),
    "synth500k": DataSet(partial(_waves, 500_000, 54), None, gamma=1 / 54),
    "synth1m": DataSet(partial(_waves, 1_000_000, 10), None, gamma=0.1),
    "synth1m-regression": DataSet(partial(_waves, 1_000_000, 10, regression=True), None, gamma=0.1),
}
