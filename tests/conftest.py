import contextlib
import gc
import logging
import os

import jax
import pytest

from jkernels.runtime import compiling

# Compiling takes most of the suite's time, so it is kept light. Tests in other processes go without these.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1 "
    "--xla_backend_extra_options=xla_cpu_disable_loop_unrolling,xla_cpu_disable_new_fusion_emitters",
)
jax.config.update("jax_num_cpu_devices", int(os.environ.get("JAX_NUM_CPU_DEVICES", 4)))


@pytest.fixture(autouse=True)
def strict_promotion():
    """A stray float64 or an accidental broadcast fails where it happens."""
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture(autouse=True)
def room_to_compile(monkeypatch):
    """Between tests only, since some count their compilations."""
    if compiling._MAPS.exists() and compiling._maps_in_use() > 40_000:  # The tests' own programs count too.
        jax.clear_caches()
        gc.collect()
    monkeypatch.setattr(compiling, "_SECONDS_BETWEEN_LOOKS", float("inf"))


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
