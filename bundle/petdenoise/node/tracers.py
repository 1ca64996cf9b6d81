"""Which tracer a name or a code stands for, so that a rule need not spell it as the scanner does."""

import re

# For each tracer: its class, its names, and its codes in DICOM's CID 4021, old SNOMED ones included.
# A name in brackets is that of one product, and tells the nuclide too.
_TRACERS = {
    "fdg": ("", "fluorodeoxyglucose fludeoxyglucose fluordeoxyglu fluordesoxyglu fluorodesoxyglu", "35321007 C-B1031"),
    "florbetapir": ("amyloid", "amyvid av45 fbp", "456995000 C-E0269"),
    "florbetaben": ("amyloid", "neuraceq av1 bay949172 fbb", "712736002 C-D6858"),
    "flutemetamol": ("amyloid", "vizamyl ge067 fmm", "456997008 C-E0267"),
    "flutafuranol": ("amyloid", "nav4694 azd4694", ""),
    "pib": ("amyloid", "pittsburgh", "126500"),
    "flortaucipir": ("tau", "tauvid av1451 t807", "879808000 126502"),
    "mk6240": ("tau", "florquinitau", "C4506764"),
    "dotatate": ("sstr", "oxodotreotide dotaoctreotate netspot[68] detectnet[64]", "724025002"),
    "dotatoc": ("sstr", "edotreotide somakit[68]", "C2713594"),
    "dotanoc": ("sstr", "", ""),
    "psma11": ("psma", "gozetotide hbed illuccix[68] locametz[68] gozellix[68]", "C118961"),
    "psma1007": ("psma", "radelumin", "126758"),
    "psma617": ("psma", "", "126759"),
    "piflufolastat": ("psma", "dcfpyl pylarify pylclari", "C116352"),
    "flotufolastat": ("psma", "posluma rhpsma", ""),
    "fluciclovine": ("", "axumin facbc", "457000009 C-E026A"),
    "fluoroestradiol": ("", "cerianna fes", "926372005"),
    "fdopa": ("", "fluorodopa fluoroldopa dopa", "5811000122108 C-E0241"),
    "fet": ("", "fluoroethyltyrosin fluorethyltyrosin fluoroethylltyrosin", "424708001 C-B07E0"),
    "flt": ("", "fluorothymidine", "129502002 C-B1036"),
    "fmiso": ("", "fluoromisonidazole", "422598008 C-B07E1"),
    "choline": ("", "fch", "456992002 C-E0273 126703"),
    "methionine": ("", "", "129510001 C-B103E"),
    "naf": ("", "sodiumfluoride natriumfluorid", "129501009 C-B1032"),
    "flurpiridaz": ("", "flyrcado", "126718"),
    "ammonia": ("", "nh3", "129508003 C-B103C"),
    "rubidium": ("", "rb82 82rb cardiogen rubyfill", "129503007 C-B1037"),
}
_NUCLIDES = {"18": "f|fluorine", "68": "ga|gallium", "64": "cu|copper", "11": "c|carbon"}
# A name as short as this counts only as a whole word.
_SHORT = 4


def _plain(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold())


def _holds(text: str, name: str) -> bool:
    if len(name) > _SHORT:
        return name in _plain(text)
    end = r"(?!\d)" if name[-1].isdigit() else r"(?![a-z])"
    # The nuclide's letter may be joined to it, as in 18FFDG.
    return bool(re.search(rf"(?<![a-z])[fc]?{'[ _-]?'.join(name)}{end}", text.casefold()))


def _meaning(text: str) -> tuple[set[str], set[str]]:
    """The tracers that a text names, with their classes, and its nuclides."""
    tracers: set[str] = set()
    plain = _plain(text)
    nuclides = {mass for mass, element in _NUCLIDES.items() if re.search(f"{mass}({element})|({element}){mass}", plain)}
    for tracer, (kind, names, codes) in _TRACERS.items():
        if kind and _holds(text, kind):
            tracers.add(kind)
        if set(text.upper().split()) & set(codes.split()):
            tracers |= {tracer, kind}
        for name, _, mass in (each.rstrip("]").partition("[") for each in (tracer, *names.split())):
            if _holds(text, name):
                tracers, nuclides = tracers | {tracer, kind}, nuclides | {mass}
    return tracers - {""}, nuclides - {""}


def is_tracer(word: str, name: str, coded: str = "") -> bool:
    """Whether a rule's word fits a series: as a part of its tracer's name, as its code, or by what both mean.

    Args:
        coded: The tracer's code and that code's meaning, and the nuclide.
    """
    if word.casefold() in name.casefold() or word.casefold() in coded.casefold().split()[:1]:
        return True
    (wanted, wanted_nuclides), (named, named_nuclides), (by_code, coded_nuclides) = map(_meaning, (word, name, coded))
    # Consoles leave their default code in place when a name is typed in, so a known name decides.
    tracers = named | by_code if named <= by_code else named
    nuclides = named_nuclides or coded_nuclides
    return bool(wanted) and wanted <= tracers and (not nuclides or wanted_nuclides <= nuclides)
