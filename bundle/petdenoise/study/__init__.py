"""Blinded reader studies: what people make of the images."""
