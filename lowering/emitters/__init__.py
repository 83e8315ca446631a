"""From fusions to kernels: one emitter for each access pattern, and the pieces that they share."""
