"""Who may send to the node, and where it delivers."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Annotated, Self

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
            raise ValueError("is not of the form AET@HOST:PORT")
        return cls(from_text(parts[1].strip(), Title), parts[2], from_text(parts[3], Port))

    def __str__(self) -> str:
        return f"{self.title}@{self.host}:{self.port}"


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

    def is_at(self, host: str) -> bool:
        address = ipaddress.ip_address(host)
        # A listener on an IPv6 address sees IPv4 senders as ::ffff:a.b.c.d.
        return (getattr(address, "ipv4_mapped", None) or address) in self.network
