"""The trainer and the components that the bundle's configs name."""
