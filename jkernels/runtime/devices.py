"""What the default device is, and how many share the work."""

import functools
import math
import os

import jax


def platform() -> str:
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return getattr(device, "platform", device) or jax.default_backend()


def on_cpu() -> bool:
    return platform() == "cpu"


def is_recent_gpu() -> bool:
    """Whether this is an NVIDIA GPU of the Ampere generation or later, with bfloat16 and Pallas."""
    major = getattr(jax.devices(platform())[0], "compute_capability", "").split(".")[0]
    return major.isdigit() and int(major) >= 8


def has_triton() -> bool:
    """Whether Pallas can compile for this GPU. JAX 0.11.0 and 0.11.1 refuse most cards, and 0.12.2 all."""
    version = jax.__version_info__
    return is_recent_gpu() and (version < (0, 11) or (0, 11, 2) <= version < (0, 12, 2))


def device_memory() -> float:
    if statistics := jax.local_devices(backend=platform())[0].memory_stats():
        return statistics["bytes_limit"]
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf


@functools.cache
def one_device() -> bool:
    """Whether there can be no mesh, which spares a small call the search for one."""
    return jax.device_count() == 1 and jax.default_backend() == "cpu"


def mesh_axes() -> tuple[str, ...]:
    """The axes that rows are shared out over: none on one device, or within one device's own work."""
    mesh = jax.sharding.get_abstract_mesh()
    return tuple(mesh.axis_names) if mesh.size > 1 and mesh.are_all_axes_auto else ()


def mesh_size() -> int:
    return jax.sharding.get_abstract_mesh().size if mesh_axes() else 1
