"""Ridge by preconditioned conjugate gradients, on (S K S + αI) u = S y for S = √w and c = S u."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.matrices.prepared import Prepared
from jkernels.matrices.products import matrix, product
from jkernels.matrices.tiles import matmul
from jkernels.runtime.arrays import Array, cast_floats, ceil_div
from jkernels.runtime.compiling import compiled
from jkernels.runtime.devices import mesh_axes, mesh_size, on_cpu
from jkernels.runtime.loops import band, iterate
from jkernels.runtime.progress import progress_bar
from jkernels.runtime.records import Record
from jkernels.solvers.linear.preconditioner import ROUNDS, Preconditioner, nystrom_preconditioner
from jkernels.solvers.linear.problem import Ridge, Solved, magnification
from jkernels.solvers.linear.symmetric import Conjugate

_MULTIPLY_ADDS_IN_A_BAND = 2**35  # On a CPU. An accelerator takes 256 times as many.
_COST_OF_A_FORMULA = 64  # A kernel's formula takes the time of about this many multiply-adds.

# This holds the solver's state, the product that its next step needs, and the band of it that is due.
State = tuple[Conjugate, Array, Array]


class _System(Record):
    problem: Ridge
    right: Array | None
    data: Prepared
    stored: Array | None  # This is K, if it fits.
    preconditioner: Preconditioner
    kernel_error: Array
    most_magnification: Array  # Past this, rounding has swamped the solution, and more steps would be wasted.

    @property
    def scales(self) -> Array:
        return jnp.sqrt(self.problem.weights)[:, None]

    def magnification(self, solver: Conjugate) -> Array:
        return magnification(self.problem, self.right, self.kernel_error, self.scales * solver.solution)


def by_conjugate_gradients(
    problem: Ridge, right: Array | None, dtype: Any, most_magnification: Array, progress: bool
) -> Solved:
    """The kernel's values and the preconditioner have the type `dtype`. The iterates are float64."""
    problem = problem.replace(kernel=cast_floats(problem.kernel, dtype))
    data, rows = problem.prepare(problem.X, dtype), len(problem.X)
    column_bytes = max(rows // mesh_size(), 1) * np.dtype(dtype).itemsize
    # A step costs rows², and the preconditioner rows · rank², so the best rank grows with the rows.
    rank = min(max(1024 if on_cpu() else 2048, min(rows // 16, 4096)), rows // 4)
    rank = max(min(rank, problem.memory // (8 * column_bytes)), ROUNDS)
    preconditioner = nystrom_preconditioner(
        problem.kernel, data, problem.weights, problem.alpha, rank, problem.memory // 4
    )
    fits = (rows + 4 * rank) * column_bytes <= 0.9 * problem.memory and not mesh_axes()
    stored = _matrix(problem.kernel, data, data, problem.memory // 10) if fits else None

    system = _System(problem, right, data, stored, preconditioner, data.typical_error(), most_magnification)
    with progress_bar(progress, "steps") as show:
        watch = show and (
            lambda state: show(state[0].iterations, residual=abs(np.asarray(state[0].residual)).max())
        )
        return _conclude(system, iterate(_step, _unfinished, system, _start(system), watch)[0])


_matrix = compiled(matrix, static_argnames="memory")


@compiled
def _start(system: _System) -> State:
    problem, sides = system.problem, system.problem.sides(system.right)
    goal = problem.tol * problem.spread(sides) * jnp.sqrt(problem.weights.sum())
    solver = Conjugate.start(system.scales * sides, goal, system.preconditioner.apply)
    return solver, jnp.zeros_like(sides), jnp.int32(0)


def _unfinished(system: _System, state: State) -> Array:
    return state[0].unfinished(system.problem.max_iter) & (
        system.magnification(state[0]) <= system.most_magnification
    )


def _step(system: _System, state: State) -> State:
    """One band of K S d. A large product takes several, so that it can be interrupted. The last one steps."""
    (solver, image, number), problem, bands = state, system.problem, _bands(system)
    vectors = system.scales * solver.direction
    sizes = abs(vectors).max(0, keepdims=True) + 1e-300  # At size 1, float32 holds vectors of any scale.
    vectors = (vectors / sizes).astype(system.data.dtype)

    def finish(image: Array) -> Conjugate:
        image = system.scales * sizes * image.astype(sizes.dtype) + problem.alpha * solver.direction
        return solver.step(image, system.preconditioner.apply)

    if system.stored is not None:
        return finish(matmul(system.stored, vectors)), image, number
    if bands == 1:
        return (
            finish(product(problem.kernel, system.data, system.data, vectors, problem.memory)),
            image,
            number,
        )
    rows, first, _ = band(system.data, number, bands)
    piece = product(problem.kernel, rows, system.data, vectors, problem.memory).astype(image.dtype)
    image = lax.dynamic_update_slice_in_dim(image, piece, first, 0)
    return lax.cond(number + 1 == bands, finish, lambda _: solver, image), image, (number + 1) % bands


def _bands(system: _System) -> int:
    work = len(system.problem.X) ** 2 * (system.data.features + _COST_OF_A_FORMULA)
    return 1 if mesh_axes() else ceil_div(work, _MULTIPLY_ADDS_IN_A_BAND * (1 if on_cpu() else 256))


@compiled
def _conclude(system: _System, solver: Conjugate) -> Solved:
    unknowns = system.problem.unknowns(system.right, system.scales * solver.solution)
    return Solved(unknowns, solver.converged, solver.iterations, system.magnification(solver))
