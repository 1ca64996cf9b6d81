"""The node's options. Each is declared once, for the command line and the config file."""

# ruff: noqa: RUF009 (`_option` is `dataclasses.field`)

import ipaddress
import re
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import yaml
from msgspec import Meta

from petdenoise.errors import InputError
from petdenoise.node.addresses import (
    Address,
    Alias,
    Destination,
    Port,
    SecretFile,
    Sender,
    Title,
    WebDestination,
    is_loopback,
    parse_address,
    parse_destination,
)
from petdenoise.validation import from_text, require_known

if TYPE_CHECKING:
    from petdenoise.scans.tracers import Tracer

Share = Annotated[float, Meta(ge=0, le=1, description="a number from 0 to 1")]
Amount = Annotated[float, Meta(ge=0, description="a number from 0 up")]
Switch = Annotated[bool, Meta(description="true or false")]
Together = Annotated[Literal["together", "alone"], Meta(description="together or alone")]
Sides = Annotated[Literal["listen", "forward", "both"], Meta(description="one of listen, forward, both")]
Treatment = Annotated[Literal["mark", "skip"], Meta(description="mark or skip")]

_LOOPBACK = ipaddress.ip_address("127.0.0.1")
# What divides one value of these options into several. No name of theirs holds it.
_SEPARATORS = {"tracer": r"[,;|]| or ", "forward": ",", "allow": ","}


def _option(metavar: str, summary: str, default: Any = MISSING, parse: Callable[[str], Any] | None = None) -> Any:
    """A field that is given as text, and checked by its type or else by `parse`. With the default `()` it is a list."""
    return field(default=default, metadata={"parse": parse, "metavar": metavar, "help": summary})


def _width(text: str) -> float:
    from petdenoise.jobs.harmonised import WIDEST_FILTER_MM

    allowed = Meta(ge=0, le=WIDEST_FILTER_MM, description=f"a number from 0 to {WIDEST_FILTER_MM:g}")
    return float(from_text(text.lower().removesuffix("mm"), Annotated[float, allowed]))


@dataclass(frozen=True, kw_only=True)
class Rule:
    """What to do with the series whose tracer and description each fit one of the given words."""

    tracer: tuple[str, ...] = _option("WORD", "the tracer's name, a part of it, its class or code", (), str.casefold)
    description: tuple[str, ...] = _option("WORD", "part of the series description", (), str.casefold)
    model: str | None = _option("NAME_OR_DIR", "the model", None)
    strength: Share | None = _option("S", "the strength", None)
    grain: Share | None = _option("G", "the grain", None)
    frames: Together | None = _option("together|alone", "how frames are denoised", None)
    harmonise: float | None = _option("MM", "the filter of a second series", None, _width)
    evidence: Switch | None = _option("", "send the evidence", None)
    skip: Switch = _option("", "leave it", False)
    cropped: Switch = _option("", "take it even if it is short of its declared count", False)

    def matches(self, tracer: "Tracer", description: str) -> bool:
        fits_tracer = any(tracer.fits(word.strip("*")) or _has_form(tracer.name, word) for word in self.tracer)
        fits_description = any(
            word in description.casefold() or _has_form(description, word) for word in self.description
        )
        return (fits_tracer or not self.tracer) and (fits_description or not self.description)


def _has_form(text: str, pattern: str) -> bool:
    """Only `*` and `?` are wildcards, as tracers are written with brackets."""
    return bool({"*", "?"} & set(pattern)) and fnmatchcase(text.casefold(), pattern.replace("[", "[[]"))


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything that `petdenoise serve` can be told."""

    spool: Path = _option("DIR", "the private folder that holds images, the queue and the audit log")
    forward: tuple[Destination | WebDestination, ...] = _option(
        "AET@HOST:PORT|URL", "a destination: an archive, or a DICOMweb service; repeatable", (), parse_destination
    )
    forward_token_file: tuple[SecretFile, ...] = _option(
        "[URL=]FILE", "holds a bearer token for a DICOMweb destination; repeatable", (), SecretFile.parse
    )
    forward_password_file: tuple[SecretFile, ...] = _option(
        "[URL=]FILE", "holds USER:PASSWORD for a DICOMweb destination; repeatable", (), SecretFile.parse
    )
    sends_as: tuple[Alias, ...] = _option(
        "DESTINATION=[AET@]ADDRESS", "a destination's other title or address as a sender; repeatable", (), Alias.parse
    )
    originals: Switch = _option("", "forward the originals of denoised series too", False)
    approved: tuple[Path, ...] = _option("FILE", "an approval.json of `qualify patients`; repeatable", (), Path)
    unqualified: Treatment = _option("mark|skip", "what to do with a series that no approval covers", "mark")
    port: Port = _option("N", "the port to listen on", 11112)
    host: Address = _option("ADDRESS", "the address to listen on", _LOOPBACK, parse_address)
    ae_title: Title = _option("AET", "the node's AE title", "PETDENOISE")
    allow: tuple[Sender, ...] = _option(
        "[AET@]ADDRESS[/BITS]", "an allowed sender, repeatable; required unless on loopback", (), Sender.parse
    )
    model: str = _option("NAME_OR_DIR", "the model; given here, it overrides the rules", "default")
    strength: Share = _option("S", "how much noise to remove, from 0 to 1; likewise", 1.0)
    grain: Share | None = _option("G", "how much texture to keep (default: the model's); likewise", None)
    frames: Together = _option("together|alone", "whether a series' frames help each other; likewise", "together")
    harmonise: float = _option("MM", "also send each result after this Gaussian filter; likewise", 0.0, _width)
    evidence: Switch = _option("", "also send a summary, outlines and measurements; likewise", False)
    device: str = _option("DEVICE", "auto, cpu or cuda", "auto")
    quiet_seconds: Amount = _option("N", "silence that ends a series short of a declared count", 60.0)
    keep_hours: Amount = _option("N", "time until a delivered or skipped series is deleted", 24.0)
    min_free_gb: Amount = _option("N", "free disk space below which images are refused", 2.0)
    tls: Sides | None = _option("listen|forward|both", "where to require TLS", None)
    tls_certificate: Path | None = _option("PEM", "the node's certificate", None)
    tls_key: Path | None = _option("PEM", "its private key, unless in the same file", None)
    tls_ca: Path | None = _option("PEM", "the authority that the peers' certificates must come from", None)
    status_port: Port | None = _option("N", "the port of the status page, /health and /metrics", None)
    status_host: Address = _option("ADDRESS", "its address; any other needs protection", _LOOPBACK, parse_address)
    status_password_file: Path | None = _option("FILE", "protects it, together with --tls-certificate", None)
    rules: tuple[Rule, ...] = ()

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(rule.model or self.model for rule in (Rule(), *self.rules)))

    def require_servable(self) -> None:
        """Refuse settings that are unsafe to listen with."""
        self._require_destinations()
        if not self.host.is_loopback and not self.allow:
            cause = "can be reached from other machines, and no sender is listed"
            raise InputError(f"--host {self.host}", cause, "Add --allow AET@ADDRESS for each sender")
        if self.unqualified == "skip" and not self.approved:
            raise InputError("--unqualified skip", "would skip every series", "Add --approved FILE")
        if self.status_port is None and (self.status_password_file or self.status_host != _LOOPBACK):
            raise InputError("--status-port", "is missing, so there is no status page", "Give its port")
        is_protected = self.status_password_file and self.tls_certificate
        if not self.status_host.is_loopback and not is_protected:
            cause = "can be reached from other machines, and the page is not protected"
            raise InputError(
                f"--status-host {self.status_host}", cause, "Add --status-password-file and --tls-certificate"
            )
        is_encrypted = self.tls or any(each.is_encrypted for each in self._web)
        if not is_encrypted and (self.tls_ca or ((self.tls_certificate or self.tls_key) and not is_protected)):
            raise InputError("--tls", "is missing, so the certificates are unused", "Give listen, forward or both")

    @property
    def _web(self) -> list[WebDestination]:
        return [each for each in self.forward if isinstance(each, WebDestination)]

    def _require_destinations(self) -> None:
        if not self.forward:
            raise InputError("--forward", "is missing", "Name the archive as AET@HOST:PORT, or by its DICOMweb URL")
        for each in self.forward:
            subject = f"--forward {each}"
            if [*map(str, self.forward)].count(str(each)) > 1:
                raise InputError(subject, "is given twice", "Keep one")
            if isinstance(each, Destination):
                if each.port == self.port and each.title == self.ae_title:
                    raise InputError(subject, "has the node's own title and port", "Name the archive")
            elif not each.is_encrypted and self.tls in ("forward", "both"):
                raise InputError(subject, f"is not encrypted, and --tls {self.tls} requires that", "Use https://")
            elif not (each.is_encrypted or is_loopback(each.host)) and any(self.secrets_for(each)):
                raise InputError(subject, "would be sent a secret in the clear", "Use https://")
        for alias in self.sends_as:
            if alias.destination not in self.forward:
                raise InputError(f"--sends-as {alias.destination}", "is no destination", "Write it as --forward does")
        urls = [each.url for each in self._web]
        secrets = (*self.forward_token_file, *self.forward_password_file)
        owners = [secret.url or (urls[0] if len(urls) == 1 else "") for secret in secrets]
        for secret, owner in zip(secrets, owners, strict=True):
            if owner not in urls or owners.count(owner) > 1:
                cause = "is not the one secret of one DICOMweb destination"
                raise InputError(secret.path, cause, "Write it as URL=FILE, with a URL that --forward has")

    def secrets_for(self, destination: WebDestination) -> tuple[Path | None, Path | None]:
        """The file with its token and that with its password."""
        token, password = (
            next((each.path for each in files if each.url in ("", destination.url)), None)
            for files in (self.forward_token_file, self.forward_password_file)
        )
        return token, password

    def admits(self, host: str, title: str | None = None) -> bool:
        """Whether a peer may send. Until its title is known, the address alone is judged."""
        if not self.allow:
            return is_loopback(host)
        return any(sender.matches(host, title) for sender in self.allow)


def load_settings(config: Path | None, options: Mapping[str, object]) -> Settings:
    """Settings from a YAML file, if any, overridden by the command line's `options`. These override rules too."""
    values = _read_config(config) if config else {}
    given = _parse(Settings, options, "the command line")
    overridden = {option.name: option.default for option in fields(Rule) if option.name in given}
    values |= given | {"rules": tuple(replace(rule, **overridden) for rule in values.get("rules", ()))}
    if "spool" not in values:
        raise InputError("--spool", "is missing", "Name the node's folder, or give --config")
    return Settings(**values)


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text, as on the command line, and refuses an option that is given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = {}
        for key, value in node.value:
            name = "_".join(str(key.value).lower().replace("-", " ").split())
            if name in mapping:
                raise yaml.MarkedYAMLError(problem=f"{name} is given twice", problem_mark=key.start_mark)
            mapping[name] = self.construct_object(value, deep=True)
        return mapping


def _read_config(path: Path) -> dict[str, Any]:
    try:
        entries = yaml.load(path.read_bytes(), _TextLoader)
    except yaml.YAMLError as error:
        # The error's own text quotes the line, which may hold a secret.
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", "it is not text")
        cause = f"is not valid YAML ({f'line {mark.line + 1}: ' if mark else ''}{problem})"
        raise InputError(path, cause, "Correct it. A value that starts with * or [ needs quotes") from error
    if not isinstance(entries, dict):
        raise InputError(path, "holds no options", "Write one `name: value` on each line")
    rules = entries.pop("rules", None) or []
    if not isinstance(rules, list) or not all(isinstance(rule, dict) for rule in rules):
        raise InputError(path, "rules is not a list of rules", "Start each with a dash, as in `- tracer: FDG`")
    parsed = tuple(_rule(rule, f"{path}, rule {n}", path.parent, len(rules) == 1) for n, rule in enumerate(rules, 1))
    return _parse(Settings, entries, str(path), path.parent) | {"rules": parsed}


def _rule(entries: Mapping[str, Any], where: str, folder: Path, is_alone: bool) -> Rule:
    rule = Rule(**_parse(Rule, entries, where, folder))
    if not (rule.tracer or rule.description or is_alone):
        remedy = 'If it is part of the rule beside it, remove the dash between them. If not, add `description: "*"`'
        raise InputError(where, "has no tracer or description, so it would take every series", remedy)
    if isinstance(text := entries.get("description"), str) and re.search("[,;|]", text):
        remedy = f'Write [{re.sub("[;|]", ",", text)}] for several, or ["{text}"] for one'
        raise InputError(where, f"description {text!r} could be one text or several", remedy)
    return rule


def _parse(kind: type, entries: Mapping[str, Any], where: str, folder: Path = Path()) -> dict[str, Any]:
    """Values for the fields of `kind`. Relative paths start at `folder`."""
    known = {option.name: option for option in fields(kind)}
    values = {}
    for name, given in entries.items():
        require_known(where, name, known, "an option")
        option, parsed = known[name], []
        takes_list, parse = option.default == (), option.metadata["parse"] or partial(from_text, wanted=option.type)
        remedy = f"Write it as {option.metadata['metavar'] or 'true or false'}"
        texts = given if takes_list and isinstance(given, list) and given else [given]
        if name in _SEPARATORS and all(isinstance(text, str) for text in texts):
            texts = [part for text in texts for part in re.split(_SEPARATORS[name], text) if part.strip()] or texts
        for text in texts:
            if not isinstance(text, str) or not text.strip():
                raise InputError(where, f"{name} needs {'a' if takes_list else 'one'} value", remedy)
            try:
                parsed.append(_from(folder, parse(text.strip())))
            except ValueError as error:
                shown = "has a URL that" if "://" in str(given) else repr(text)
                raise InputError(where, f"{name} {shown} {error}", remedy) from None
        value: Any = tuple(parsed) if takes_list else parsed[0]
        if name == "model" and (folder / value).is_dir() and folder != Path():
            value = str(folder / value)
        values[name] = value
    return values


def _from(folder: Path, value: Any) -> Any:
    if isinstance(value, SecretFile):
        return replace(value, path=_from(folder, value.path))
    return folder / value.expanduser() if isinstance(value, Path) else value
