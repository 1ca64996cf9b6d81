"""Scoring a method without a reference, on pairs with independent noise."""
