"""Generators, discriminators and the amyloid classifier."""
