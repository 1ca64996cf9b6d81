"""Measures on plain arrays: body, tissue level, noise, foci, uptake and statistics."""
