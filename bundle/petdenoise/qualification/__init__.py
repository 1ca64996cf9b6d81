"""A site's acceptance tests: how far the dose can be cut, and whether a phantom still meets EARL."""
