"""The installed YAML spec, against the format's rules, the header and the live daemon."""

import re
import struct
from contextlib import closing

import pytest
import yaml

from support import genl, netlink
from support.netlink import Refused, attribute

SPEC = "usnicd/usnic.yaml"
CAP_DO, CAP_DUMP = 0x2, 0x4
# The kernel's enum netlink_attribute_type, and its NL_POLICY_TYPE_ATTR_* keys.
POLICY_TYPES = {"u8": 2, "u32": 4, "u64": 5, "binary": 10, "string": 12, "nest": 13}
TYPE, MIN_VALUE, MAX_VALUE, MIN_LENGTH, MAX_LENGTH = 1, 4, 5, 6, 7


@pytest.fixture(scope="module")
def spec(paths):
    return yaml.safe_load((paths.datadir / SPEC).read_text())


@pytest.fixture(scope="module")
def attributes(spec):
    return by_name(spec["attribute-sets"][0]["attributes"])


@pytest.fixture
def client(daemon):
    with closing(netlink.Context(daemon.socket)) as opened:
        yield opened


def by_name(entries):
    names = [entry["name"] for entry in entries]
    assert names and len(set(names)) == len(names), names
    assert all(re.fullmatch("[0-9a-z-]+", name) for name in names), names
    return dict(zip(names, entries))


def check_keys(entry, required, optional=""):
    assert set(required.split()) <= entry.keys() <= set(f"{required} {optional}".split()), entry


def listed(operation, mode, direction):
    return operation[mode].get(direction, {"attributes": []})["attributes"]


def test_the_top_level_and_definitions_follow_the_format(paths, spec):
    assert (paths.datadir / SPEC).read_text().startswith("# SPDX-License-Identifier: ")
    check_keys(
        spec,
        "name doc attribute-sets operations",
        "protocol version uapi-header c-family-name c-version-name cmd-cnt-name definitions",
    )
    assert (spec["name"], spec["protocol"]) == ("usnic", "genetlink-legacy")
    for definition in by_name(spec["definitions"]).values():
        if definition["type"] == "const":
            check_keys(definition, "name type value", "doc")
            continue
        check_keys(definition, "name type entries")
        values = [entry["value"] for entry in by_name(definition["entries"]).values()]
        assert values == sorted(set(values)), definition
        assert definition["type"] == "enum" or (definition["type"] == "flags" and values[-1] < 32)


def test_attribute_sets_follow_the_format(spec, attributes):
    sets = by_name(spec["attribute-sets"])
    definitions = by_name(spec["definitions"])
    for entry in attributes.values():
        optional = "doc multi-attr enum display-hint nested-attributes checks"
        check_keys(entry, "name type value", optional)
        assert entry["type"] in {*POLICY_TYPES, "pad"}
        assert entry.get("display-hint") in (None, "hex", "ipv6")
        assert (entry["type"] == "nest") == (entry.get("nested-attributes") in sets)
        assert "enum" not in entry or entry["enum"] in definitions
        check_keys(entry.get("checks", {}), "", "max-len exact-len")
    for subset in spec["attribute-sets"][1:]:
        check_keys(subset, "name subset-of attributes")
        assert subset["subset-of"] in sets
        assert by_name(subset["attributes"]).keys() <= attributes.keys()


def test_operations_follow_the_format(spec, attributes):
    check_keys(spec["operations"], "list", "name-prefix enum-name")
    for operation in by_name(spec["operations"]["list"]).values():
        check_keys(operation, "name doc value attribute-set", "do dump")
        for mode in operation.keys() & {"do", "dump"}:
            check_keys(operation[mode], "", "request reply")
            for direction in operation[mode]:
                names = listed(operation, mode, direction)
                assert len(set(names)) == len(names) and set(names) <= attributes.keys()


def test_names_and_numbers_are_the_headers(spec, attributes):
    def numbered(entries):
        return {entry["value"]: entry["name"].replace("-", "_") for entry in entries}

    assert numbered(attributes.values()) == dict(enumerate(netlink.ATTRIBUTES[1:], 1))
    assert numbered(spec["operations"]["list"]) == dict(enumerate(netlink.COMMANDS[1:], 1))
    definitions = by_name(spec["definitions"])
    assert definitions["genl-port"]["value"] == genl.PORT
    assert by_name(definitions["qp-state"]["entries"])["rts"]["value"] == 3
    assert by_name(definitions["access"]["entries"])["remote-read"]["value"] == 2


def rule_of(entry):
    rule = {TYPE: POLICY_TYPES[entry["type"]]}
    if entry["type"].startswith("u"):
        rule |= {MIN_VALUE: 0, MAX_VALUE: 2 ** int(entry["type"][1:]) - 1}
    elif entry["type"] == "string":
        rule[MAX_LENGTH] = entry["checks"]["max-len"]
    elif entry["type"] == "binary" and "max-len" in entry["checks"]:
        rule |= {MIN_LENGTH: 0, MAX_LENGTH: entry["checks"]["max-len"]}
    elif entry["type"] == "binary":
        rule[MIN_LENGTH] = rule[MAX_LENGTH] = entry["checks"]["exact-len"]
    return rule


def test_the_live_policies_are_the_specs(spec, attributes, client):
    assert genl.policies(client) == {
        (operation["value"], mode): {
            attributes[name]["value"]: rule_of(attributes[name])
            for name in listed(operation, mode, "request")
        }
        for operation in spec["operations"]["list"]
        for mode in operation.keys() & {"do", "dump"}
    }


def test_the_live_operations_are_the_specs(spec, client):
    (family,) = genl.control_dump(client, genl.GETFAMILY)
    live = {
        number: flags & (CAP_DO | CAP_DUMP) for number, flags in genl.operations(family).items()
    }
    assert live == {
        operation["value"]: CAP_DO * ("do" in operation) | CAP_DUMP * ("dump" in operation)
        for operation in spec["operations"]["list"]
    }


def test_live_dumps_hold_only_what_the_spec_lists(spec, attributes, client):
    sets = by_name(spec["attribute-sets"])

    def check(data, names):
        allowed = {attributes[name]["value"]: attributes[name] for name in names}
        for number, payload in netlink.split_attributes(data):
            entry = allowed[number & ~netlink.NESTED]
            if entry["type"] == "nest":
                check(payload, by_name(sets[entry["nested-attributes"]]["attributes"]))
            elif entry["type"].startswith("u"):
                assert len(payload) * 8 == int(entry["type"][1:])

    client.create_one_of_each()
    for operation in spec["operations"]["list"]:
        if "dump" not in operation:
            continue
        details = {"details": 1} if "details" in listed(operation, "dump", "request") else {}
        client.post(operation["name"].replace("-", "_"), netlink.DUMP, **details)
        messages = client.receive()
        while not messages[-1].is_end():
            messages += client.receive()
        assert messages[:-1], operation["name"]
        for message in messages[:-1]:
            check(message.payload[4:], listed(operation, "dump", "reply"))


def test_the_policy_of_one_command(client):
    number = netlink.COMMANDS.index("qp_get")
    by_id = attribute(genl.FAMILY_ID, struct.pack("=H", netlink.FAMILY))
    one = genl.policies(client, by_id + attribute(genl.OP, struct.pack("=I", number)))
    assert one == {key: rules for key, rules in genl.policies(client).items() if key[0] == number}
    assert len(one) == 2


@pytest.mark.parametrize(
    "body, complaint",
    [
        (b"", "EINVAL: .* a name or an id"),
        (attribute(genl.FAMILY_NAME, b"nl80211\0"), "ENOENT: .* family nl80211"),
        (genl.BY_NAME + attribute(genl.OP, struct.pack("=I", 0)), "ENOENT: command 0"),
        (genl.BY_NAME + attribute(genl.OP, struct.pack("=I", 250)), "ENOENT: command 250"),
        (genl.BY_NAME + attribute(genl.OP, b"\1"), "EINVAL: .* malformed"),
    ],
    ids=["nameless", "family", "zero", "command", "short"],
)
def test_refused_policy_look_ups(client, body, complaint):
    with pytest.raises(Refused, match=complaint):
        genl.policies(client, body)
