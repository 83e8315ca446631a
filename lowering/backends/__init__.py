"""From the gpu stage to binaries: one backend for GPUs, one for the emulator."""
