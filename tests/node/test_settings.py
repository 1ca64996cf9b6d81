import socket

import pytest

from petdenoise.cli import main
from petdenoise.errors import InputError
from petdenoise.node.addresses import Destination
from petdenoise.node.settings import Rule, load_settings
from petdenoise.node.tls import tls_context

NEEDED = {"spool": "spool", "forward": "PACS@127.0.0.1:104"}


@pytest.fixture(autouse=True)
def no_sockets(monkeypatch):
    """These tests name other machines' addresses, and must not bind or contact them."""
    monkeypatch.setattr(socket, "socket", lambda *arguments: pytest.fail("a socket was opened"))


def test_by_default_only_loopback_is_listened_on_and_admitted():
    settings = load_settings(None, NEEDED)
    assert str(settings.host) == "127.0.0.1"
    assert settings.admits("127.0.0.1", "ANY")
    assert not settings.admits("192.0.2.7")


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1"])
def test_any_other_address_needs_allowed_senders(host):
    with pytest.raises(InputError, match="--allow"):
        load_settings(None, NEEDED | {"host": host}).require_servable()
    load_settings(None, NEEDED | {"host": host, "allow": ["192.0.2.7"]}).require_servable()


def test_senders_are_matched_by_address_and_title():
    settings = load_settings(None, NEEDED | {"allow": ["PET1@192.0.2.7", "198.51.100.0/24"]})
    assert settings.admits("192.0.2.7", "PET1")
    assert settings.admits("::ffff:198.51.100.9", "ANY")
    assert not settings.admits("192.0.2.7", "PET2")
    assert not settings.admits("192.0.2.8", "PET1")
    assert not settings.admits("127.0.0.1", "PET1")


def test_archives_by_name_and_by_ipv6_address():
    assert Destination.parse("MAIN PACS@pacs.example.org:104") == Destination("MAIN PACS", "pacs.example.org", 104)
    assert Destination.parse("A@[::1]:4242") == Destination("A", "::1", 4242)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_file_has_its_own_folder_and_yields_to_the_command_line(tmp_path, encoding):
    (tmp_path / "site").mkdir()
    text = "Spool: queue\r\nAE-Title: NO\r\nport: 104\r\nmodel: site\r\nrules:\r\n- description: 010\r\n"
    (tmp_path / "node.yaml").write_bytes(text.encode(encoding))
    settings = load_settings(tmp_path / "node.yaml", {"port": "105"})
    assert (settings.spool, settings.model) == (tmp_path / "queue", str(tmp_path / "site"))
    assert (settings.ae_title, settings.port, settings.rules[0].description) == ("NO", 105, ("010",))


def test_the_command_line_overrides_the_rules_in_what_it_names_and_no_more(tmp_path):
    config = tmp_path / "node.yaml"
    config.write_text("spool: s\nrules: [{model: amyloid, strength: 0.5, grain: 0.3, skip: true}]")
    settings = load_settings(config, {"model": "identity", "grain": "0"})
    assert (settings.model, settings.grain) == ("identity", 0)
    assert settings.rules == (Rule(strength=0.5, skip=True),)
    assert load_settings(config, {}).rules == (Rule(model="amyloid", strength=0.5, grain=0.3, skip=True),)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no options"),
        ("port: [", "not valid YAML"),
        ("keep_hour: 1", "Use keep_hours"),
        ("port: 1\nport: 2", "port is given twice"),
        ("port: 70000", "not a port"),
        ("port: on", "not a port"),
        ("port: 104.5", "not a port"),
        ("tls: all", "not one of listen, forward, both"),
        ("port:", "port needs one value"),
        ("strength: 50", "from 0 to 1"),
        ("keep_hours: nan", "not a number"),
        ("forward: pacs:104", "AET@HOST:PORT"),
        ("ae_title: SEVENTEEN_LETTERS", "not an AE title"),
        ("allow: SCANNER", "not an IP address"),
        ("rules: {tracer: FDG}", "not a list of rules"),
        ("rules: [{tracer: FDG}, {tracor: FDG}]", "rule 2: tracor is not an option. Use tracer"),
        ("rules:\n- description: preview\n- skip: true", "rule 2: has no tracer or description"),
        ("rules:\n- skip: true\n- description: preview", "remove the dash"),
        ("rules:\n- description: preview, scout", "Write [preview, scout] for several"),
        ("rules:\n- description: *preview*", "starts with * or [ needs quotes"),
        ("unqualified: drop", "not mark or skip"),
        ("forward: ftp://pacs.example.org", "starts with http"),
        ("forward: http://pacs.example.org:x/", "no usable host and port"),
        ("rules: [{tracer: [], skip: yes}]", "tracer needs a value"),
    ],
)
def test_a_mistake_in_the_config_is_named(tmp_path, capsys, text, message):
    (tmp_path / "node.yaml").write_text(text)
    assert main(["serve", "--config", str(tmp_path / "node.yaml"), "--status"]) == 1
    error = capsys.readouterr().err
    assert "node.yaml" in error
    assert message in error


def test_tls_is_never_half_set_up():
    with pytest.raises(InputError, match="certificates are unused"):
        load_settings(None, NEEDED | {"tls_ca": "ca.pem"}).require_servable()
    with pytest.raises(InputError, match="--tls-certificate"):
        tls_context(load_settings(None, NEEDED | {"tls": "listen"}), "listen")
    with pytest.raises(InputError, match="cannot be read"):
        tls_context(load_settings(None, NEEDED | {"tls": "forward", "tls_ca": __file__}), "forward")


def test_values_as_users_type_them():
    typed = {"strength": ".5", "port": "0104", "evidence": "Yes", "harmonise": "5 mm", "tls": "Both", "model": "1"}
    settings = load_settings(None, NEEDED | typed)
    assert [getattr(settings, name) for name in typed] == [0.5, 104, True, 5, "both", "1"]


WEB, OTHER = "https://pacs.example.org/dicom-web", "https://cloud.example.org/v1"


def test_destinations_as_users_type_them():
    settings = load_settings(None, NEEDED | {"forward": [f"A@h:1, {WEB}/studies/", "HTTP://[::1]:8042/dw"]})
    assert [*map(str, settings.forward)] == ["A@h:1", WEB, "http://[::1]:8042/dw"]


def test_each_secret_goes_to_its_own_destination(tmp_path):
    (tmp_path / "node.yaml").write_text(f"spool: s\nforward: [{WEB}, {OTHER}]\nforward_token_file: {OTHER}/=token")
    settings = load_settings(tmp_path / "node.yaml", {})
    settings.require_servable()
    assert [*map(settings.secrets_for, settings.forward)] == [(None, None), (tmp_path / "token", None)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"forward": [WEB, OTHER], "forward_token_file": "t"}, "URL=FILE"),
        ({"forward": WEB, "forward_token_file": "t", "forward_password_file": "p"}, "the one secret"),
        ({"forward_token_file": "t"}, "the one secret"),
        ({"forward": "http://pacs.example.org", "forward_password_file": "p"}, "in the clear"),
        ({"forward": "http://pacs.example.org", "tls": "forward"}, "not encrypted"),
        ({"forward": [WEB, WEB + "/"]}, "given twice"),
        ({"sends_as": "OTHER@h:1=192.0.2.7"}, "is no destination"),
        ({"unqualified": "skip"}, "would skip every series"),
        ({"forward": "https://me:hunter2@pacs.example.org"}, "may hold a secret"),
        ({"forward": "https://me:hunter2,x@pacs.example.org"}, "no usable host"),
        ({"forward": WEB + "?key=hunter2"}, "may hold a secret"),
    ],
)
def test_unsafe_destinations_are_refused_without_showing_a_secret(options, message):
    with pytest.raises(InputError, match=message) as raised:
        load_settings(None, NEEDED | options).require_servable()
    assert "hunter2" not in str(raised.value)
