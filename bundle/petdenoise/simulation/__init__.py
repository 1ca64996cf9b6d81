"""Phantoms and a scanner model."""
