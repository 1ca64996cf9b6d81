"""The node's options. Each is declared once, for the command line and the config file."""

# ruff: noqa: RUF009 (`_option` is `dataclasses.field`)

import ipaddress
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from msgspec import Meta

from petdenoise.errors import InputError
from petdenoise.node.addresses import Address, Destination, Port, Sender, Title, parse_address
from petdenoise.node.tracers import is_tracer
from petdenoise.validation import from_text, require_known

Share = Annotated[float, Meta(ge=0, le=1, description="a number from 0 to 1")]
Amount = Annotated[float, Meta(ge=0, description="a number from 0 up")]
Switch = Annotated[bool, Meta(description="true or false")]
Sides = Annotated[Literal["listen", "forward", "both"], Meta(description="one of listen, forward, both")]

_LOOPBACK = ipaddress.ip_address("127.0.0.1")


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
    harmonise: float | None = _option("MM", "the filter of a second series", None, _width)
    evidence: Switch | None = _option("", "send the evidence", None)
    skip: Switch = _option("", "leave it", False)
    cropped: Switch = _option("", "take it even if it is short of its declared count", False)

    def matches(self, tracer: str, description: str, coded_tracer: str = "") -> bool:
        fits_tracer = not self.tracer or any(is_tracer(word, tracer, coded_tracer) for word in self.tracer)
        return fits_tracer and (
            not self.description or any(word in description.casefold() for word in self.description)
        )


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything that `petdenoise serve` can be told."""

    spool: Path = _option("DIR", "the private folder that holds images, the queue and the audit log")
    forward: Destination | None = _option("AET@HOST:PORT", "the archive", None, Destination.parse)
    port: Port = _option("N", "the port to listen on", 11112)
    host: Address = _option("ADDRESS", "the address to listen on", _LOOPBACK, parse_address)
    ae_title: Title = _option("AET", "the node's AE title", "PETDENOISE")
    allow: tuple[Sender, ...] = _option(
        "[AET@]ADDRESS[/BITS]", "an allowed sender, repeatable; required unless on loopback", (), Sender.parse
    )
    model: str = _option("NAME_OR_DIR", "the model; given here, it overrides the rules", "default")
    strength: Share = _option("S", "how much noise to remove, from 0 to 1; likewise", 1.0)
    grain: Share | None = _option("G", "how much texture to keep (default: the model's); likewise", None)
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

    def require_servable(self) -> Destination:
        """Refuse settings that are unsafe to listen with, and return the archive."""
        if self.forward is None:
            raise InputError("--forward", "is missing", "Name the archive as AET@HOST:PORT")
        if not self.host.is_loopback and not self.allow:
            cause = "can be reached from other machines, and no sender is listed"
            raise InputError(f"--host {self.host}", cause, "Add --allow AET@ADDRESS for each sender")
        if self.forward.port == self.port and self.forward.title == self.ae_title:
            raise InputError(f"--forward {self.forward}", "has the node's own title and port", "Name the archive")
        if self.status_port is None and (self.status_password_file or self.status_host != _LOOPBACK):
            raise InputError("--status-port", "is missing, so there is no status page", "Give its port")
        is_protected = self.status_password_file and self.tls_certificate
        if not self.status_host.is_loopback and not is_protected:
            cause = "can be reached from other machines, and the page is not protected"
            raise InputError(
                f"--status-host {self.status_host}", cause, "Add --status-password-file and --tls-certificate"
            )
        if not self.tls and (self.tls_ca or ((self.tls_certificate or self.tls_key) and not is_protected)):
            raise InputError("--tls", "is missing, so the certificates are unused", "Give listen, forward or both")
        return self.forward

    def admits(self, host: str, title: str | None = None) -> bool:
        """Whether a peer may send. Until its title is known, the address alone is judged."""
        if not self.allow:
            return ipaddress.ip_address(host).is_loopback
        return any(sender.is_at(host) and (title is None or sender.title in (None, title)) for sender in self.allow)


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
        raise InputError(path, f"is not valid YAML ({' '.join(str(error).split())})", "Correct it") from error
    if not isinstance(entries, dict):
        raise InputError(path, "holds no options", "Write one `name: value` on each line")
    rules = entries.pop("rules", None) or []
    if not isinstance(rules, list) or not all(isinstance(rule, dict) for rule in rules):
        raise InputError(path, "rules is not a list of rules", "Start each with a dash, as in `- tracer: FDG`")
    return _parse(Settings, entries, str(path), path.parent) | {
        "rules": tuple(
            Rule(**_parse(Rule, rule, f"{path}, rule {number}", path.parent)) for number, rule in enumerate(rules, 1)
        )
    }


def _parse(kind: type, entries: Mapping[str, Any], where: str, folder: Path = Path()) -> dict[str, Any]:
    """Values for the fields of `kind`. Relative paths start at `folder`."""
    known = {option.name: option for option in fields(kind)}
    values = {}
    for name, given in entries.items():
        require_known(where, name, known, "an option")
        option, parsed = known[name], []
        takes_list, parse = option.default == (), option.metadata["parse"] or partial(from_text, wanted=option.type)
        remedy = f"Write it as {option.metadata['metavar'] or 'true or false'}"
        for text in given if takes_list and isinstance(given, list) and given else [given]:
            if not isinstance(text, str) or not text.strip():
                raise InputError(where, f"{name} needs {'a' if takes_list else 'one'} value", remedy)
            try:
                parsed.append(parse(text.strip()))
            except ValueError as error:
                raise InputError(where, f"{name} {text!r} {error}", remedy) from error
        value: Any = tuple(parsed) if takes_list else parsed[0]
        if isinstance(value, Path):
            value = folder / value.expanduser()
        elif name == "model" and (folder / value).is_dir() and folder != Path():
            value = str(folder / value)
        values[name] = value
    return values
