"""What running on JAX takes: the 64-bit call, devices and meshes, loops, and checks of arguments."""
