"""What denoising did to one scan, with no full-dose reference."""
