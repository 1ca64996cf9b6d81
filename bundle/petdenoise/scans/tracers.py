"""Which tracer and nuclide a header stands for, however it spells them."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from petdenoise.scans.dicom.header import Header
from petdenoise.scans.suv.radionuclides import half_life_of, nuclide_with

# For each tracer: its class, its names, and its codes in DICOM's CID 4021, old SNOMED ones included.
# A nuclide in brackets is the only one that the name or code before it is used with.
_TRACERS = {
    "fdg[F18]": ("", "deoxyglu desoxyglu deoxydglu desoxydglu fluorodglu", "35321007 C-B1031"),
    "florbetapir[F18]": ("amyloid", "amyvid av45 fbp", "456995000 C-E0269"),
    "florbetaben[F18]": ("amyloid", "neuraceq av1 bay949172 fbb", "712736002 C-D6858"),
    "flutemetamol[F18]": ("amyloid", "vizamyl ge067 fmm", "456997008 C-E0267"),
    "flutafuranol[F18]": ("amyloid", "nav4694 azd4694", ""),
    "pib[C11]": ("amyloid", "pittsburgh", "126500"),
    "flortaucipir[F18]": ("tau", "tauvid av1451 t807", "879808000 126502"),
    "mk6240[F18]": ("tau", "florquinitau", "C4506764"),
    "thk5351[F18]": ("tau", "", "C4279748"),
    "thk5317[F18]": ("tau", "thk5117", "C4550127"),
    "ro948[F18]": ("tau", "ro6958948", "126757"),
    "pi2620[F18]": ("tau", "", ""),
    "gtp1[F18]": ("tau", "", ""),
    "florzolotau[F18]": ("tau", "apn1607 pmpbb3", ""),
    "dotatate": ("sstr", "oxodotreotide dotaoctreotate netspot[Ga68] detectnet[Cu64]", "724025002[Ga68]"),
    "dotatoc": ("sstr", "edotreotide somakit[Ga68]", "C2713594[Ga68]"),
    "dotanoc": ("sstr", "", ""),
    "psma11": ("psma", "gozetotide hbed illuccix[Ga68] locametz[Ga68] gozellix[Ga68]", "C118961[Ga68]"),
    "psma1007[F18]": ("psma", "radelumin", "126758"),
    "psma617": ("psma", "", "126759[Ga68]"),
    "piflufolastat[F18]": ("psma", "dcfpyl pylarify pylclari", "C116352"),
    "flotufolastat": ("psma", "posluma[F18] rhpsma", ""),
    "dcfbc[F18]": ("psma", "", "C96234"),
    "fapi": ("", "", ""),
    "raclopride[C11]": ("", "", "129512009"),
    "fluciclovine[F18]": ("", "axumin facbc", "457000009 C-E026A"),
    "fluoroestradiol[F18]": ("", "cerianna fes", "926372005"),
    "fdopa": ("", "fluorodopa[F18] fluoroldopa[F18] dopa", "5811000122108[F18] C-E0241[F18]"),
    "fet[F18]": ("", "fluoroethyltyrosin fluorethyltyrosin fluoroethylltyrosin", "424708001 C-B07E0"),
    "flt[F18]": ("", "fluorothymidine", "129502002 C-B1036"),
    "fmiso[F18]": ("", "fluoromisonidazole", "422598008 C-B07E1"),
    "choline": ("", "fluorocholin[F18] fluorcholin[F18] fch[F18]", "456992002[F18] C-E0273[F18] 126703[C11]"),
    "methionine[C11]": ("", "", "129510001 C-B103E"),
    "naf[F18]": ("", "sodiumfluoride natriumfluorid", "129501009 C-B1032"),
    "flurpiridaz[F18]": ("", "flyrcado", "126718"),
    "ammonia[N13]": ("", "nh3", "129508003 C-B103C"),
    "rubidium[Rb82]": ("", "rb82 82rb cardiogen rubyfill", "129503007 C-B1037"),
}
_CLASSES = {kind for kind, _, _ in _TRACERS.values()}
# Each element's symbol, its name, and the mass numbers that PET scanners image.
_ELEMENTS = (
    "F fluorine 18, C carbon 11, N nitrogen 13, O oxygen 14|15, Na sodium 22, K potassium 38, Sc scandium 43|44, "
    "Ti titanium 45, Mn manganese 51|52, Fe iron 52, Co cobalt 55, Cu copper 60|61|62|64, Zn zinc 62, "
    "Ga gallium 66|68, Ge germanium 68, As arsenic 70|72, Se selenium 73, Br bromine 75|76|77, Rb rubidium 82, "
    "Y yttrium 86|90, Zr zirconium 89, Nb niobium 90, Tc technetium 94, I iodine 124, Tb terbium 152"
)
# The 11 of PSMA-11 is no mass number.
_SPELLINGS = {
    symbol: re.compile(
        rf"(?<![a-z])(?:{name}|{symbol})[\W_]*({masses})(?!\d)"
        rf"|(?<!\d)(?<!psma)(?<!psma[ -])({masses})(?:m?[\W_]*{name}|[\W_]*{symbol}(?![a-z])|{symbol})",
        re.IGNORECASE,
    )
    for symbol, name, masses in map(str.split, _ELEMENTS.split(", "))
}
# What consoles fill in until somebody chooses otherwise.
_DEFAULT_TRACER, _DEFAULT_NUCLIDE = "fdg", "F18"
# Words that name no tracer.
_FILLERS = re.compile(r"radio\w*|tracer|solution|unknown|other|none|default|pet|\bof\b|[\W\d_]+", re.IGNORECASE)
# A name as short as this counts only as a whole word.
_SHORT = 4


@dataclass(frozen=True)
class Tracer:
    """What a header says was injected.

    Attributes:
        name: As it was typed.
        code, meaning: Its code's value and words.
        isotope: The words of the nuclide's code.
        half_life: In seconds.
    """

    name: str = ""
    code: str = ""
    meaning: str = ""
    isotope: str = ""
    half_life: float | None = None

    @classmethod
    def of(cls, header: Header) -> Self:
        injected = header.item("RadiopharmaceuticalInformationSequence")
        coded, isotope = injected.item("RadiopharmaceuticalCodeSequence"), injected.item("RadionuclideCodeSequence")
        name = header.readable("Radiopharmaceutical", injected)
        texts = coded.text("CodeValue"), coded.text("CodeMeaning"), isotope.text("CodeMeaning")
        return cls(name, *texts, injected.number("RadionuclideHalfLife"))

    @property
    def nuclide(self) -> str:
        """Such as `Ga68`; empty if nothing tells. F-18 is a console's default, so any other that is stated wins."""
        by_half_life = nuclide_with(half_life_of(self.isotope, self.half_life))
        stated = [_nuclide_in(self.isotope), by_half_life, _nuclide_in(self.name)]
        told = [each for each in stated if each] or [_meaning(self.name or f"{self.code} {self.meaning}")[1]]
        return next((each for each in told if each != _DEFAULT_NUCLIDE), told[0])

    @property
    def plain_name(self) -> str:
        """The same for all spellings of a tracer that is known here, and without the nuclide."""
        text = f"{self.name} {self._coded}"
        return " ".join(sorted(_meaning(text)[0] - _CLASSES)) or _plain(_without_nuclides(text))

    @property
    def _coded(self) -> str:
        """The code and its words, unless the name overrules them. Any name overrules the consoles' default."""
        coded = f"{self.code} {self.meaning}"
        named, by_code = _meaning(self.name)[0], _meaning(coded)[0]
        if named:
            return coded if named <= by_code else ""
        is_named = _FILLERS.sub("", _without_nuclides(self.name))
        return "" if is_named and _DEFAULT_TRACER in by_code else coded

    def fits(self, word: str) -> bool:
        """Whether a word stands for it: as a part of its name, as its code, or by what both mean."""
        (wanted, wanted_nuclide), nuclide, coded = _meaning(word), self.nuclide, self._coded
        if wanted_nuclide and nuclide and wanted_nuclide != nuclide:
            return False
        shown = self.name or self.meaning or self.isotope
        if word.casefold() in shown.casefold() or word.casefold() in coded.casefold().split()[:1]:
            return True
        if not wanted:
            rest = _plain(_without_nuclides(word))
            return rest in _plain(_without_nuclides(shown)) if rest else bool(nuclide and wanted_nuclide)
        return wanted <= _meaning(f"{self.name} {coded}")[0]


def _plain(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold())


def _nuclide_in(text: str) -> str:
    found = [(match, symbol) for symbol, spelling in _SPELLINGS.items() if (match := spelling.search(text))]
    match, symbol = min(found, key=lambda each: each[0].start(), default=(None, ""))
    return f"{symbol}{match[1] or match[2]}" if match else ""


def _without_nuclides(text: str) -> str:
    for spelling in _SPELLINGS.values():
        text = spelling.sub(" ", text)
    return text


def _holds(text: str, name: str) -> bool:
    if len(name) > _SHORT:
        return name in _plain(text)
    end = r"(?!\d)" if name[-1].isdigit() else r"(?![a-z])"
    # The nuclide's letters may be joined to it, as in 18FFDG.
    return bool(re.search(rf"(?<![a-z])(?:f|c|ga)?{'[ _-]?'.join(name)}{end}", text.casefold()))


@lru_cache(maxsize=1024)
def _meaning(text: str) -> tuple[frozenset[str], str]:
    """The tracers that a text names, with their classes, and the nuclide that it states or implies."""
    tracers, nuclide = {kind for kind in _CLASSES if kind and _holds(text, kind)}, _nuclide_in(text)
    for key, (kind, names, codes) in _TRACERS.items():
        tracer, its_nuclide = _split(key)
        implied = [each for name, each in map(_split, (key, *names.split())) if _holds(text, name)]
        implied += [each for code, each in map(_split, codes.split()) if code in text.upper().split()]
        if implied:
            tracers, nuclide = tracers | {tracer, kind}, nuclide or max(implied) or its_nuclide
    return frozenset(tracers - {""}), nuclide


def _split(entry: str) -> tuple[str, str]:
    word, _, nuclide = entry.rstrip("]").partition("[")
    return word, nuclide
