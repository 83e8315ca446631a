"""The scatter emitters. `dispatch.py` says which serves when."""
