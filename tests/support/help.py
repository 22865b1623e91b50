"""The words that the programs' help texts list."""

import re

from .process import Processes


def options(text: str) -> set[str]:
    """Those at the start of an entry, short and long."""
    entries = re.findall(r"^  (-\S.*?)(?:  |$)", text, re.M)
    return {word for entry in entries for word in re.findall(r"(?<!\S)--?[\w-]+", entry)}


def entries(text: str, heading: str) -> list[str]:
    """The first word of each entry under a heading."""
    return re.findall(r"^  (\S+)", text.partition(f"\n{heading}:\n")[2].partition("\n\n")[0], re.M)


def usages(processes: Processes) -> dict[str, str]:
    """Every command of usnicctl, such as "qp show", with what follows it."""
    top = processes.run("usnicctl", "--help").stdout
    found = dict(re.findall(r"^ +usnicctl (\w+)(.*)", top, re.M))
    for word in entries(top, "Objects"):
        text = processes.run("usnicctl", word, "help").stdout
        found.update(re.findall(r"^  usnicctl (\w+ \w+)(.*)", text, re.M))
    return found
