"""Who may send to the node, and where it delivers."""

import ipaddress
import re
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from msgspec import Meta

from petdenoise.validation import from_text

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Port = Annotated[int, Meta(ge=1, le=65535, description="a port from 1 to 65535")]
# An application entity title, as PS3.5 table 6.2-1 allows it.
Title = Annotated[str, Meta(pattern=r"^[ -\[\]-~]{1,16}\Z", description="an AE title of 1 to 16 ASCII characters")]


def parse_address(text: str) -> Address:
    try:
        return ipaddress.ip_address("127.0.0.1" if text.lower() == "localhost" else text)
    except ValueError:
        raise ValueError("is not an IP address") from None


def is_loopback(host: str) -> bool:
    """By its spelling alone."""
    try:
        return parse_address(host).is_loopback
    except ValueError:
        return False


def is_at(host: str, sender: str) -> bool:
    """Whether a sender's address is one of a destination's host."""
    try:
        found = socket.getaddrinfo(host, None)
    except OSError:
        raise ConnectionError("cannot be reached, as its host's name is not known") from None
    return _sender_address(sender) in {ipaddress.ip_address(each[4][0]) for each in found}


def _sender_address(text: str) -> Address:
    """A listener on an IPv6 address sees IPv4 senders as ::ffff:a.b.c.d."""
    address = ipaddress.ip_address(text)
    return getattr(address, "ipv4_mapped", None) or address


@dataclass(frozen=True)
class Destination:
    """An archive, written `AET@HOST:PORT`."""

    title: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = re.fullmatch(r"(.+)@\s*\[?([\w.:-]+)\]?\s*:\s*(\d+)", text)
        if parts is None:
            raise ValueError("is neither AET@HOST:PORT nor a URL")
        return cls(from_text(parts[1].strip(), Title), parts[2], from_text(parts[3], Port))

    def __str__(self) -> str:
        return f"{self.title}@{self.host}:{self.port}"


@dataclass(frozen=True)
class WebDestination:
    """A DICOMweb service."""

    url: str

    @classmethod
    def parse(cls, text: str) -> Self:
        if not re.fullmatch(r"https?://\S+", text, re.IGNORECASE):
            raise ValueError("is not a URL that starts with http:// or https://")
        if re.search("[@?#]", text):
            raise ValueError("may hold a secret, which would be shown. Use forward_token_file or forward_password_file")
        try:
            parts = urlsplit(text)
            if not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            raise ValueError("has no usable host and port") from None
        # Manuals often give the address that images are posted to, which is the service's and `/studies`.
        return cls(f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/').removesuffix('/studies')}")

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def is_encrypted(self) -> bool:
        return self.url.startswith("https:")

    def __str__(self) -> str:
        return self.url


def parse_destination(text: str) -> Destination | WebDestination:
    return (WebDestination if "://" in text else Destination).parse(text)


@dataclass(frozen=True)
class SecretFile:
    """Written `[URL=]FILE`. The URL says which destination it is for."""

    url: str
    path: Path

    @classmethod
    def parse(cls, text: str) -> Self:
        url, _, path = text.partition("=") if "://" in text else ("", "", text)
        if not path.strip():
            raise ValueError("names no file")
        return cls(url and WebDestination.parse(url.strip()).url, Path(path.strip()))


@dataclass(frozen=True)
class Sender:
    """An allowed sender, written `[AET@]ADDRESS[/BITS]`. Anyone can claim a title, so the address is required."""

    title: str | None
    network: ipaddress.IPv4Network | ipaddress.IPv6Network

    @classmethod
    def parse(cls, text: str) -> Self:
        title, _, place = text.rpartition("@")
        address, slash, bits = place.strip().partition("/")
        try:
            network = ipaddress.ip_network(f"{parse_address(address)}{slash}{bits}")
        except ValueError:
            raise ValueError("is not an IP address or network, with or without AET@ before it") from None
        return cls(from_text(title.strip(), Title) if title else None, network)

    def matches(self, host: str, title: str | None) -> bool:
        """Until a caller's title is known, its address alone is judged."""
        return _sender_address(host) in self.network and (title is None or self.title in (None, title))


@dataclass(frozen=True)
class Alias:
    """A sender that is a destination, written `DESTINATION=SENDER`."""

    destination: Destination | WebDestination
    sender: Sender

    @classmethod
    def parse(cls, text: str) -> Self:
        destination, equals, sender = text.rpartition("=")
        if not equals:
            raise ValueError("names no destination")
        return cls(parse_destination(destination.strip()), Sender.parse(sender.strip()))
