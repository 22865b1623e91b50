"""`usnicctl dump`, against the JSON Schema that is installed with it."""

import json
from contextlib import closing

import jsonschema
import pytest

from support import help, netlink, ordinary_user


@pytest.fixture
def schema(paths):
    (path,) = paths.stage.rglob("usnicd/dump.schema.json")
    return json.loads(path.read_text())


@pytest.fixture
def held(daemon, paths):
    process = daemon.popen(paths.built("tests/system/holder"), interactive=True)
    process.wait_for_output("\n")
    return json.loads(process.stdout)


@pytest.fixture
def one_of_each(daemon):
    with closing(netlink.Context(daemon.socket)) as context:
        context.create_one_of_each()
        yield


def closed(node):
    """The schema without its allowance for later releases."""
    if not isinstance(node, dict):
        return node
    result = {key: closed(value) for key, value in node.items()}
    if node.get("type") == "object":
        result["additionalProperties"] = False
    if "examples" in node:
        result["enum"] = node["examples"]
    return result


@pytest.mark.parametrize("flags", ["-j", "-jp"])
def test_a_dump_has_every_type_and_fits_its_schema(daemon, held, one_of_each, schema, flags):
    dump = json.loads(daemon.ctl(flags, "dump").stdout)
    jsonschema.validate(dump, closed(schema))
    assert dump.pop("schema_version") == 1
    assert set(dump) == {name[:-4] for name in netlink.COMMANDS if name.endswith("_get")} - {
        "notice",
        "cm_event",
        "metrics",
    }
    assert all(dump.values())
    assert dump["mr"] == daemon.json("-d", "mr")
    assert {qp["lqpn"]: qp["sq"]["in_use"] for qp in dump["qp"]}[held["sender"]] == 3


def test_an_idle_daemon_fits_too(daemon, schema):
    dump = daemon.json("dump")
    jsonschema.validate(dump, closed(schema))
    assert dump["qp"] == []
    assert daemon.json("dump", "schema") == schema
    assert daemon.ctl("dump").stdout.startswith("# dev: Devices\n0: usnic0: ")


def test_the_schema_refuses_wrong_dumps_and_allows_later_ones(daemon, held, schema):
    dump = daemon.json("dump")
    validator = jsonschema.Draft202012Validator(schema)
    assert validator.is_valid({**dump, "new": [], "qp": [{"lqpn": 1, "new": 1, "state": "NEW"}]})
    for change in (
        {"schema_version": 2},
        {"qp": [{}]},
        {"qp": [{"lqpn": "1"}]},
        {"qp": [{"lqpn": 1, "sq": {"first": {"wr_id": "0x1"}}}]},
    ):
        assert not validator.is_valid({**dump, **change})


@pytest.mark.root
def test_another_users_dump_has_no_secrets(daemon, held, schema):
    dump = daemon.json("dump", user=ordinary_user())
    jsonschema.validate(dump, closed(schema))
    for key in "rkey", "iova", "wr_id", "qkey":
        assert f'"{key}"' not in json.dumps(dump)
        assert f'"{key}"' in daemon.ctl("-j", "dump").stdout


def test_a_dump_of_many_datagrams_is_whole(daemon):
    with closing(netlink.Context(daemon.socket)) as context:
        numbers = [context.create_qp()["lqpn"] for _ in range(1000)]
        dump = daemon.json("dump")
    for name in "qp", "flow", "qpstat":
        assert [row["lqpn"] for row in dump[name]] == numbers


@pytest.mark.parametrize("command", ["dump", "metrics", "monitor"])
def test_mistakes_are_named(processes, command):
    for words, cause in (["nonsense"], '"nonsense"'), ([], "no daemon is running"):
        result = processes.run("usnicctl", command, *words, check=False)
        assert (result.returncode, result.stdout) == (1, "")
        assert cause in result.stderr
    assert f"usnicctl {command}" in processes.run("usnicctl", command, "help").stdout


def test_every_listing_is_an_array_that_jq_parses(daemon, processes, one_of_each):
    def unique(pairs):
        assert len(dict(pairs)) == len(pairs), f"duplicate keys in {pairs}"
        return dict(pairs)

    listings = [words for words in help.usages(processes) if words.endswith(" show")]
    assert {"srq show", "stat show"} <= set(listings)
    for words in *listings, "stat process", "stat cgroup", "stat qp", "dump":
        text = daemon.ctl("-jd", *words.split()).stdout
        parsed = json.loads(text, object_pairs_hook=unique)
        assert isinstance(parsed, dict if words == "dump" else list), words
        assert int(processes.run("jq", "length", input=text).stdout) == len(parsed)
