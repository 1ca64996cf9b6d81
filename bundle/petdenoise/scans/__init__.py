"""Scans to and from files. nibabel and ITK are imported only when a file needs them."""

from petdenoise.scans.derivation import Derivation, Mark
from petdenoise.scans.dicom.series import DicomSource
from petdenoise.scans.dicom.simulated import new_dicom_source
from petdenoise.scans.files import read_labels, read_scan, write_labels, write_scan
from petdenoise.scans.geometry.resampling import resample, same_grid
from petdenoise.scans.inventory import Inventory, ScanFiles
from petdenoise.scans.scan import SUV_UNITS, Scan
from petdenoise.scans.search import find_scans
from petdenoise.scans.suv.conversion import suv_factor, to_suv
from petdenoise.scans.suv.factor import NoSuvError

__all__ = [
    "SUV_UNITS",
    "Derivation",
    "DicomSource",
    "Inventory",
    "Mark",
    "NoSuvError",
    "Scan",
    "ScanFiles",
    "find_scans",
    "new_dicom_source",
    "read_labels",
    "read_scan",
    "resample",
    "same_grid",
    "suv_factor",
    "to_suv",
    "write_labels",
    "write_scan",
]
