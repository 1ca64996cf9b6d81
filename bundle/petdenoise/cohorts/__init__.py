"""Which scans belong together, for training, evaluation and studies. Only names and headers are read."""
