"""Time-activity curves and their Patlak and Logan slopes, for `evaluate` and for `denoise --report`."""
