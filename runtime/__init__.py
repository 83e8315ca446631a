"""Runs executables. Nothing here imports MLIR or jaxlib, but for the emulator, which is a JIT."""
