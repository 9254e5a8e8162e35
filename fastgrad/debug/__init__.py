"""Profiling and NaN detection."""
