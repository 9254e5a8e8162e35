"""Ops that reshape, index, join and sort arrays."""
