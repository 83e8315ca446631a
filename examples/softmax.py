"""Compile a JAX function with hlokit and run it: on a GPU if there is one, and else on the emulator."""

import jax
import numpy as np

import hlokit

jax.config.update("jax_platforms", "cpu")  # JAX only traces and checks here.

x = np.random.default_rng(0).standard_normal((512, 1000), np.float32)
program = jax.jit(jax.nn.softmax).lower(x).as_text()

executable = hlokit.compile(program)
result = np.asarray(executable(x))

print(f"softmax of {x.shape} on the device '{executable.device.name}':")
for entry in executable.profile(x):
    print(f"{entry.seconds * 1e6:10.1f} us  {entry.thunk}")
print("largest difference from JAX:", np.abs(result - jax.nn.softmax(x)).max())
