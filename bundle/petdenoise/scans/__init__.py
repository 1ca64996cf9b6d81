"""Scans to and from files."""
