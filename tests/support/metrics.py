"""Reading Prometheus text, strictly, and fetching it from a daemon on this host."""

import http.client
import re

Series = tuple[str, frozenset[tuple[str, str]]]

LABEL = r'(\w+)="((?:[^"\\\x00-\x1f]|\\["\\n])*)"'
SAMPLE = re.compile(rf"(?P<name>\w+)\{{(?P<labels>(?:{LABEL},?)+)\}} (?P<value>\d+)")


def series(name: str, **labels: object) -> Series:
    return name, frozenset((key, str(value)) for key, value in labels.items())


def parse(text: str) -> dict[Series, int]:
    """Fails on a repeated series or family, and on a sample that is away from its family."""
    samples: dict[Series, int] = {}
    families: list[str] = []
    *lines, rest = text.split("\n")
    assert not rest
    for line in lines:
        if line.startswith("# TYPE "):
            _, _, family, kind = line.split(" ")
            assert family not in families
            assert kind == ("counter" if family.endswith("_total") else "gauge")
            families.append(family)
        elif not line.startswith("# HELP "):
            match = SAMPLE.fullmatch(line)
            assert match and match["name"] == families[-1], line
            pairs = re.findall(LABEL, match["labels"])
            key = series(match["name"], **{k: re.sub(r"\\(.)", r"\1", v) for k, v in pairs})
            assert key not in samples, line
            samples[key] = int(match["value"])
    return samples


def fetch(port: int, path: str = "/metrics", method: str = "GET") -> tuple[int, str, str]:
    """The status, content type and body."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=15)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.getheader("Content-Type", ""), response.read().decode()
    finally:
        connection.close()
