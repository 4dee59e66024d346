import contextlib
import logging
import os
import tempfile

import jax
import pytest

from jkernels import housekeeping

# Compiling takes most of the suite's time, and these halve it. Tests in other processes go without.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_extra_options=xla_cpu_disable_loop_unrolling,xla_cpu_disable_new_fusion_emitters",
)
jax.config.update("jax_num_cpu_devices", 4)

# The workers compile much the same programs, so they share them for the length of a run.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _programs = tempfile.TemporaryDirectory()
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", _programs.name)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


@pytest.fixture(autouse=True)
def strict_promotion():
    """A stray float64 or an accidental broadcast fails where it happens."""
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture(autouse=True)
def room_to_compile(monkeypatch):
    """Between tests only, since some count their compilations."""
    housekeeping.make_room_to_compile()
    monkeypatch.setattr(housekeeping, "_SECONDS_BETWEEN_LOOKS", float("inf"))


@pytest.fixture(params=["eager", "jit"])
def run(request):
    """`run(f, *args)` calls `f` as it is, or with its arguments traced."""
    return lambda f, *args: (jax.jit(f) if request.param == "jit" else f)(*args)


@pytest.fixture
def compilations(caplog):
    """A context that gives a list, filled on exit with what was compiled inside."""

    @contextlib.contextmanager
    def watch():
        compiled = []
        caplog.clear()
        with jax.log_compiles(), caplog.at_level(logging.WARNING):
            yield compiled
        compiled.extend(message for message in caplog.messages if message.startswith("Compiling"))

    return watch
