"""The findings in a physician's words. Nothing here may read as "no disease": the report judges only the denoising."""

from collections import Counter
from collections.abc import Iterator

from petdenoise.errors import plural
from petdenoise.evidence.findings import Finding, Findings, Measurement
from petdenoise.evidence.measurements import NOTABLE, Change
from petdenoise.evidence.rules import Verdict
from petdenoise.reporting.page import Statement, Table, number

MOST_SHOWN = 30
"""Pages and DICOM objects hold this many lesions, regions and places each. A longer list is not read one by one."""
VERDICT_WORDS: dict[Verdict, str] = {"weakened": "faded", "texture lost": "smoothed", "weak support": "may be noise"}
SCOPE = "This report is about the denoising alone. It does not say whether there is disease."

_ALIKE = "Compare with a prior scan only if it was treated alike: use both originals, or denoise both in the same way."
_HOT_SPOTS = (
    "Hot spots are the hottest or largest areas of uptake. They may be normal organs, such as the brain or the bladder,"
    " and lesions may lie elsewhere."
)
_MISSING = {
    "liver": "The liver is not measured, as no even part of it could be located.",
    "blood pool": "The blood pool could not be located.",
}
_EXPLAINED = {
    True: "Noise in the original explains this.",
    False: "This is more than noise explains, so measure it in the original.",
}
_IN_SUV = {"max": "SUVmax", "peak": "SUVpeak", "mean": "SUVmean", "volume_ml": "41% volume"}
_IN_OTHER_UNITS = {"max": "maximum", "peak": "peak", "mean": "mean", "volume_ml": "41% volume"}
# A greater rise is no longer told in per cent.
_MANIFOLD = 2.0
_MOST_NAMED = 6
_UNIT_NAMES = {"SUV": "SUV by body weight", "BQML": "Bq/mL"}


def shown(findings: Findings, most: int = MOST_SHOWN) -> list[Measurement]:
    """The hottest lesions, and the first of the other regions."""
    kinds = ([each for each in findings.measurements if each.outline.is_lesion == side] for side in (True, False))
    return [each for kind in kinds for each in kind[:most]]


def title(measurement: Measurement) -> str:
    """Such as `Hot spot 1`, or `Place 2: faded`."""
    verdict = f": {VERDICT_WORDS[measurement.listed.verdict]}" if isinstance(measurement, Finding) else ""
    return _capital(measurement.name) + verdict


def statements(findings: Findings) -> list[Statement]:
    """What comes first: any mark, what became of the numbers, and where to read the original."""
    said = [Statement("caution", f"{mark}.", why and f"{_capital(why)}.") for mark, why in findings.marks]
    if not findings.is_raw:
        detail = "This report covers the last denoising alone, and can give no interval. Measure in the raw scan."
        said.append(Statement("caution", "The original had been denoised before.", detail))
    said.append(_headline(findings))
    levels = ((one, {each.level for each in _against_liver(findings, one)}) for one in findings.measurements)
    if crossed := [one for one, own in levels if "alarm" in own]:
        claim = f"Denoising moved {plural(len(crossed), 'region')} across the liver's level."
        said.append(Statement("alarm", claim, f"Compare with the liver in the original: {_named(crossed)}."))
    if beyond := [one for one in findings.measurements if not all(each.by_noise for each in one.notable)]:
        claim = f"Denoising changed {plural(len(beyond), 'region')} more than noise explains."
        said.append(Statement("alarm", claim, f"Measure in the original: {_named(beyond)}."))
    counts = Counter(each.listed.verdict for each in findings.foci)
    if count := counts["weakened"]:
        claim = f"Denoising faded {plural(count, 'focus', 'foci')} that the original shows beyond doubt."
        said.append(Statement("alarm", claim, "Read the original there."))
    if count := counts["texture lost"]:
        claim = f"Denoising smoothed {plural(count, 'region')} more than noise explains."
        said.append(Statement("alarm", claim, "Small lesions may be hidden. Read the original there."))
    if count := counts["weak support"]:
        claim = f"Denoising made {plural(count, 'focus', 'foci')} more conspicuous than the raw data support."
        said.append(Statement("caution", claim, "Each may be real, or noise. Read the original there."))
    if len(findings.foci) > MOST_SHOWN:
        claim = f"Only the first {MOST_SHOWN} of {len(findings.foci)} places to check are shown."
        said.append(Statement("alarm", claim, "Do not rely on this denoised series for small foci."))
    return said


def _headline(findings: Findings) -> Statement:
    if not findings.measurements:
        return Statement("caution", "Nothing could be measured.", "The scan holds no activity.")
    changed = [each for each in findings.measurements if any(changes(findings, [each]))]
    if not changed:
        return Statement("note", f"Denoising changed each measurement below by {NOTABLE:.0%} or less.", _ALIKE)
    claim = f"Denoising changed the measurements of {plural(len(changed), 'region')}."
    suvs = [(each, change) for each in changed for change in each.notable if change.measure != "volume_ml"]
    example = "".join(f"{title(each)}: {_in_words(findings, change)}. " for each, change in suvs[:1])
    return Statement("caution", claim, f"{example}This comes from the denoising, not from the patient. {_ALIKE}")


def _named(measurements: list[Measurement]) -> str:
    more = f" and {len(measurements) - _MOST_NAMED} more" if len(measurements) > _MOST_NAMED else ""
    return ", ".join(each.name for each in measurements[:_MOST_NAMED]) + more


def changes(findings: Findings, measurements: list[Measurement]) -> Iterator[Statement]:
    """Each change of over 10%, and each lesion that crossed the liver's level."""
    for each in measurements:
        if notable := each.notable:
            first, *others = (_in_words(findings, change) for change in notable)
            by_noise = all(change.by_noise for change in notable)
            detail = " ".join([*(f"{_capital(other)}." for other in others), _EXPLAINED[by_noise]])
            yield Statement("caution" if by_noise else "alarm", f"{title(each)}: {first}.", detail)
        yield from _against_liver(findings, each)


def _in_words(findings: Findings, change: Change) -> str:
    name = _names(findings)[change.measure]
    way, unit = "rose" if change.after > change.before else "fell", " mL" if change.measure == "volume_ml" else ""
    share = f"by {abs(change.share):.0%}, " if change.share < _MANIFOLD else ""
    amounts = f"{share}from {number(change.before)} to {number(change.after)}{unit}"
    return f"{'' if name.startswith('SUV') else 'the '}{name} {way} {amounts}"


def _against_liver(findings: Findings, lesion: Measurement) -> Iterator[Statement]:
    """By the ratio of PERCIST, and by that of the maxima, which the Deauville score often uses."""
    names, liver = _names(findings), findings.liver
    for of, over in (("peak", "mean"), ("max", "max")):
        before, after = (findings.liver_ratio(lesion, image, of, over) for image in lesion.images)
        if not (liver and lesion.outline.is_lesion and before and after):
            continue
        causes = [each for one, name in ((lesion, of), (liver, over)) for each in one.changes if each.measure == name]
        ratios = f"Its {names[of]} over the liver's {names[over]} went from {before:.2f} to {after:.2f}."
        detail = f"{ratios} {_EXPLAINED[all(each.by_noise for each in causes)]}"
        if (before > 1) != (after > 1):
            way = "below the liver's level to above" if after > 1 else "above the liver's level to below"
            yield Statement("alarm", f"{title(lesion)} moved from {way} it.", detail)
        elif of == "peak" and abs(after / before - 1) > NOTABLE >= max(abs(each.share) for each in causes):
            yield Statement(
                "caution", f"{title(lesion)}: its ratio to the liver changed by over {NOTABLE:.0%}.", detail
            )


def table(findings: Findings, measurements: list[Measurement]) -> Table:
    """Three rows for each region: the original, the result, and the change. A column with no value is left out."""
    names = {key: _capital(name) for key, name in _names(findings).items()}
    columns = {"max": names["max"], "peak": names["peak"], "mean": names["mean"]}
    columns |= {"sul_peak": "SULpeak"} if findings.lean else {}
    columns |= {"volume_ml": "41% volume, mL"} | ({"liver_ratio": "Ratio to liver"} if findings.liver else {})
    rows, places = [], {}
    for each in measurements:
        name, (before, after) = f"{title(each)}, slice {each.slice}", findings.rows([each])
        places[name] = each.position_mm
        used = [key for key in columns if each.outline.is_lesion or key != "volume_ml"]
        used = [key for key in used if each is not findings.liver or key != "liver_ratio"]
        for row in (before, after):
            cells = {key: number(row[key]) for key in used}
            if findings.is_raw:
                cells["peak"] += f" ({number(row['peak_low'])} to {number(row['peak_high'])})"
            rows.append([name, _capital(row["image"]), *(cells.get(key, "") for key in columns)])
        shares = {key: after[key] / before[key] - 1 for key in used if before[key] and before[key] > 0}
        rows.append([name, "Change", *(_change_cell(shares[key]) if key in shares else "" for key in columns)])
    units = _UNIT_NAMES.get(findings.units, "the scan's own units")
    return Table(f"Measurements, in {units}", ["Region", "Image", *columns.values()], rows, places=places)


def _change_cell(share: float) -> str:
    amount = f"{number(100 * share, 0, True)}%" if share < _MANIFOLD else f"×{number(share + 1)}"
    return f"! {amount}" if abs(share) > NOTABLE else amount


def notes(findings: Findings) -> list[str]:
    """What a reader of the table must know."""
    names, kinds = _names(findings), {each.outline.kind for each in findings.measurements}
    said = [f"The {names['peak']} has its 95% interval in brackets. It covers counting noise only."] * findings.is_raw
    said.append(f"The {names['mean']} is over a region's whole outline, which is the same in both images.")
    if lesions := [each for each in shown(findings) if each.outline.is_lesion]:
        said.append(f"The 41% volume takes its threshold from the {names['max']}, so it grows when that falls.")
    if cut := [each for each in lesions if findings.reaches_end(each.outline)]:
        said.append(f"At an end of the scan, and so perhaps cut off and noisier: {_named(cut)}.")
    if "hot spot" in kinds:
        said.insert(0, _HOT_SPOTS)
    if findings.liver:
        said.append(
            f"The liver is a sphere of 3 cm. The ratio is the {names['peak']} over the liver's {names['mean']}."
        )
    said += [words for kind, words in _MISSING.items() if kind not in kinds]
    if findings.units != "SUV":
        said.append("The headers give no factor for SUV.")
    elif not findings.lean:
        said.append("There is no SULpeak, as the headers lack the patient's height or sex.")
    return said


def caption(findings: Findings, measurement: Measurement) -> list[str]:
    """Short lines for the picture of a region or a place."""
    before, after = (number(each.max) for each in measurement.images.values())
    lines = [f"Slice {measurement.slice}", f"{_capital(_names(findings)['max'])} {before} before, {after} after"]
    if isinstance(measurement, Finding):
        lines[0] += f", {measurement.diameter_mm:.0f} mm wide, support {measurement.listed.support:.1f} SD"
    return lines


def in_ascii(text: str) -> str:
    """For any DICOM character set, and for the pictures' font."""
    return text.replace("−", "-").replace("–", "-").replace("×", "x").encode("ascii", "replace").decode()


def _names(findings: Findings) -> dict[str, str]:
    return _IN_SUV if findings.units == "SUV" else _IN_OTHER_UNITS


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]
