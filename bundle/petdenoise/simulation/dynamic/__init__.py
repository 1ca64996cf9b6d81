"""Dynamic and gated scans: kinetics and motion on top of the static phantoms and the scanner."""
