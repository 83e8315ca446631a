"""The passes, from mhlo to a cubin. `pipeline.py` lists them in order."""
