"""A NEMA image-quality phantom against EARL's limits."""
