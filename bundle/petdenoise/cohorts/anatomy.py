"""Each PET scan's own CT or MR image, for a model that takes one.

Nothing compares these images with the PET later, so only headers and whole names count here.
"""

from collections.abc import Sequence
from pathlib import Path

from petdenoise.cohorts.pairing import NamedScan, partners, require_same_patient
from petdenoise.errors import InputError
from petdenoise.scans.formats.names import named_as_not_pet
from petdenoise.scans.inventory import ScanFiles
from petdenoise.scans.search import find_scans


class AnatomyImages:
    """The images of one kind, such as `ct`, under a path, for all the PET scans of a cohort."""

    def __init__(self, kind: str, root: Path, scans: Sequence[NamedScan]) -> None:
        found = find_scans(root, pet_only=False)
        self.kind, self.root, self._scans, self._unreadable = kind, root, scans, found.refused
        images = [NamedScan.of(files, root) for files in found.scans]
        is_named = len(images) == 1 and (images[0].files.path == root or not root.is_dir())
        self._images = images if is_named else self._of_its_kind(images)
        if not self._images:
            remedy = f"Give the image, or a folder with each patient's, named as in p01_{kind}.nii.gz"
            raise found.refused[0] if found.refused else InputError(root, f"holds no {kind} image", remedy)
        # A user who gives one scan and one image has paired them.
        self._is_paired = len(scans) == len(images) == 1 and (is_named or bool(images[0].modality))

    def of(self, scan: NamedScan) -> ScanFiles:
        """The scan's image. Raises `InputError` unless exactly one is its own."""
        found = self._images if self._is_paired else partners(scan, self._images)
        found = [image for image in found if self._is_paired or self._belongs(image, scan)]
        if len(found) > 1:
            cause = f"matches {len(found)} {self.kind} images, such as {found[0].files.path} and {found[1].files.path}"
            raise InputError(scan.files.path, cause, "Keep one, or give this scan and its image alone")
        if not found:
            unreadable = f", where {self._unreadable[0].subject} cannot be read" if self._unreadable else ""
            cause = f"has no {self.kind} image of its own in {self.root}{unreadable}"
            raise InputError(scan.files.path, cause, "Give a folder in which its image has the same name or patient ID")
        require_same_patient(scan, found[0])
        return found[0].files

    def _belongs(self, image: NamedScan, scan: NamedScan) -> bool:
        """Outside its own study, an image is not this scan's if it matches another scan better."""
        return "" != image.study == scan.study or scan in partners(image, self._scans)

    def _of_its_kind(self, images: Sequence[NamedScan]) -> list[NamedScan]:
        """Those that are marked as this kind, or else those that are marked as no other."""
        pet, names = {scan.files.paths[0].resolve() for scan in self._scans}, {scan.path for scan in self._scans}
        possible = [
            image
            for image in images
            if image.modality in ("", "CT" if self.kind == "ct" else "MR")
            and image.files.paths[0].resolve() not in pet
            and named_as_not_pet(image.files.path) != "mask"
            and not (image.files.derivation and image.files.derivation.denoised)
        ]
        marked = [image for image in possible if image.kind == self.kind]
        return marked or [image for image in possible if image.kind is None or image.path in names]
