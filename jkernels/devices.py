"""What the default device is, for choices that affect speed alone."""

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
