"""Elementwise ops, reductions and scans."""
