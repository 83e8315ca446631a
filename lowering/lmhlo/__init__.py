"""Passes on buffers."""
