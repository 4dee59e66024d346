import contextlib
import gc
import logging
import os
from pathlib import Path

import jax
import pytest

# Compiling takes most of the suite's time, and these halve it. Tests in other processes go without.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_extra_options=xla_cpu_disable_loop_unrolling,xla_cpu_disable_new_fusion_emitters",
)
jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture(autouse=True)
def strict_promotion():
    """A stray float64 or an accidental broadcast fails where it happens."""
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture(autouse=True)
def room_to_compile():
    """Each compiled program holds memory maps, and XLA crashes when Linux's 65,530 run out."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 50_000:
        jax.clear_caches()
        gc.collect()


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
