"""A test of whether a function is a kernel, on given examples."""

from typing import Any, NamedTuple

import numpy as np

from jkernels.data.examples import read_examples
from jkernels.matrices.distances import tolerance
from jkernels.matrices.gram import gram_diagonal, unchecked_gram
from jkernels.runtime.entry import public
from jkernels.runtime.memory import DEFAULT_MEMORY

MOST_ROWS = 10_000


class KernelCheck(NamedTuple):
    """What `check_kernel` found. Errors are relative to the largest entry of the Gram matrix."""

    ok: bool
    symmetric: bool
    asymmetry: float
    diagonal_ok: bool  # It is not negative, and is the same as k(x, x) alone.
    min_diagonal: float
    psd: bool
    min_eigenvalue: float


@public
def check_kernel(k: Any, X: Any) -> KernelCheck:
    """Test that the Gram matrix of X is symmetric and positive semidefinite, to within rounding.

    A failure proves that `k` is not a valid kernel; a pass speaks only for these rows.
    """
    examples = read_examples(k, X=X)
    if not 0 < (rows := len(examples.sets[0])) <= MOST_ROWS:
        raise ValueError(f"check_kernel takes 1 to {MOST_ROWS:,} rows, got {rows:,}. Pass a sample.")
    values = unchecked_gram(*examples.cast(examples.dtype), examples.dtype, DEFAULT_MEMORY)
    allowed, K = tolerance(examples.result_dtype), np.asarray(values, np.float64)
    if not np.isfinite(K).all():
        return KernelCheck(False, False, np.nan, False, float(K.diagonal().min()), False, np.nan)
    largest = np.abs(K).max() or 1.0
    asymmetry = float(np.abs(K - K.T).max() / largest)
    least = float(K.diagonal().min())
    mismatch = np.abs(K.diagonal() - np.asarray(gram_diagonal(k, X))).max()
    eigenvalue = float(np.linalg.eigvalsh((K + K.T) / 2)[0])
    symmetric = asymmetry <= 2 * allowed
    diagonal_ok = bool(max(mismatch, -least) <= 2 * allowed * largest)
    # Independent rounding errors move an eigenvalue by about √n of one.
    psd = bool(eigenvalue >= -allowed * largest * np.sqrt(rows))
    return KernelCheck(
        symmetric and diagonal_ok and psd, symmetric, asymmetry, diagonal_ok, least, psd, eigenvalue
    )
