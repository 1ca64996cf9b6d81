"""DICOM series to and from scans."""
