"""Moments, extended precision, error bounds and solvers. Nothing here knows of names, frames or files."""
