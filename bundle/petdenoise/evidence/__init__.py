"""The evidence for each focus of one scan, with no full-dose reference."""
