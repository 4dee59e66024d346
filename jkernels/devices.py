"""What the default device is, for choices that affect speed alone."""

import jax


def platform() -> str:
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return getattr(device, "platform", device) or jax.default_backend()


def on_cpu() -> bool:
    return platform() == "cpu"


def is_old_gpu() -> bool:
    """Whether this is an NVIDIA GPU from before Ampere, which Pallas does not serve."""
    capability = getattr(jax.devices(platform())[0], "compute_capability", "")
    return capability.startswith(("5.", "6.", "7."))
