"""Denoising the frames or gates of one scan together. Start at `frames.py`; docs/dynamic.md explains the method."""
