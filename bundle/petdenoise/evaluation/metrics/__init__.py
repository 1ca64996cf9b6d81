"""Fidelity, amyloid status and paired differences, on plain arrays."""
