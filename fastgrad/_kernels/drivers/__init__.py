"""Kernel entry points: each validates arrays, allocates outputs and schedules the loops."""
