"""The findings in words. They are plain ASCII, so that they suit any DICOM character set."""

from collections import Counter

from petdenoise.evidence.findings import Finding, Findings
from petdenoise.reporting.page import Statement, number
from petdenoise.words import plural

MOST_SHOWN = 30
"""Pictures and DICOM objects hold this many foci. A longer list is not read one by one."""


def statements(findings: Findings) -> list[Statement]:
    """The verdict comes first, unless the scan is marked."""
    counts = Counter(each.listed.verdict for each in findings.foci)
    weakened, weak = counts["weakened"], counts["weak support"]
    said = [Statement("caution", f"{mark}.", why and f"{why[:1].upper()}{why[1:]}.") for mark, why in findings.marks]
    if weakened:
        claim = f"Denoising weakened {plural(weakened, 'well-supported focus', 'well-supported foci')}."
        said.append(Statement("alarm", claim, "Read the original there."))
    if regions := counts["texture lost"]:
        claim = f"Denoising smoothed {plural(regions, 'region')} more than noise explains."
        said.append(Statement("alarm", claim, "Read the original there."))
    if weak:
        claim = f"Denoising made {plural(weak, 'focus', 'foci')} more conspicuous than the raw data support."
        said.append(Statement("caution", claim, "Each may be real, or noise. Read the original there."))
    if not findings.foci:
        detail = "None was made more conspicuous than the raw data support, and none with good support was weakened."
        said.append(Statement("good", "No focus is listed.", detail))
    if len(findings.foci) > MOST_SHOWN:
        claim = f"Only the first {MOST_SHOWN} of {len(findings.foci)} foci are shown."
        said.append(Statement("alarm", claim, "Do not rely on this denoised series for small foci."))
    return said


def measurements(finding: Finding, units: str) -> list[str]:
    """Two short lines."""
    before, after = (number(value).replace("−", "-") for value in (finding.max_before, finding.max_after))
    return [
        f"Support {finding.listed.support:.1f} SD, {finding.diameter_mm:.0f} mm wide",
        f"{'SUVmax' if units == 'SUV' else 'Maximum'} {before} before, {after} after",
    ]
