"""How the benchmark orders, judges and publishes its figures. Nothing here is timed."""

from dataclasses import dataclass
from xml.etree import ElementTree

import pytest

from bench import measures, page, plot
from bench.__main__ import SECTIONS
from bench.compare import SIDES, Row, Run, Section, Target, measure, tabulate
from bench.measures import Load, Unit

LOAD = Load(Unit.BANDWIDTH, 8, 1)


@dataclass(frozen=True)
class Constant:
    value: float

    def take(self, testbed, load):
        return self.value


def run(value, load=LOAD):
    return Run(f"always {value}", Constant(value), load)


def samples_of(rows, rounds=1):
    return measure(measures.Testbed(None, (0, 1)), rows, SIDES, rounds)


@pytest.mark.parametrize(
    "rival, target, verdict",
    [
        (run(4), Target(">=", 1.25), ">= 1.25, met"),
        (run(4.1), Target(">=", 1.25), ">= 1.25, MISSED"),
        (run(5), Target("<=", 1), "<= 1, met"),
        (run(5), Target("<", 1), "< 1, MISSED"),
        (None, Target("<", 4), "< 4, MISSED"),
    ],
)
def test_verdict(rival, target, verdict):
    rows = [Row("row", "Work", run(5), rival, target)]
    table = tabulate(Section("name", "Title", rows), samples_of(rows))
    assert table.text().endswith(verdict)
    assert table.markdown().endswith(f"| {verdict} |")
    assert table.missed == ("MISSED" in verdict)


def test_neighbours_share_a_run_and_sides_take_turns(capsys):
    samples = samples_of([Row("a", "", run(1), run(9)), Row("b", "", run(2), run(9))], rounds=2)
    order = [line.split()[-2] for line in capsys.readouterr().out.splitlines()]
    assert list(map(float, order)) == [9, 1, 2, 2, 9, 1]
    assert samples["a", "rival"] == samples["b", "rival"] == [9, 9]


def test_nonsense_is_refused():
    with pytest.raises(ValueError, match="units"):
        Row("row", "", run(1), run(1, Load(Unit.LATENCY, 8, 1)))
    with pytest.raises(ValueError, match="reported 0"):
        samples_of([Row("row", "", run(0))])


def test_every_table_has_its_place_in_the_page(tmp_path, monkeypatch):
    copy = tmp_path / "page.md"
    copy.write_text(page.PAGE.read_text())
    monkeypatch.setattr(page, "PAGE", copy)
    names = ["machine", "dbus", *(s.name for s in SECTIONS)]
    for age in "old", "new":
        for name in names:
            page.put(name, f"{age} {name} table")
    text = copy.read_text()
    assert all(text.count(f"new {name} table") == 1 for name in names)
    assert not any(f"old {name} table" in text for name in names)
    with pytest.raises(ValueError, match="bench nowhere"):
        page.put("nowhere", "table")
    assert copy.read_text() == text


@pytest.mark.parametrize("logarithmic", [False, True])
@pytest.mark.parametrize("top", [0.5, 1, 9.99, 12.1, 700])
def test_points_lie_inside_the_plot(logarithmic, top):
    panel = plot.Panel("a < b", {"line": {8: 0.03, 64: 0.1, 512: top}}, logarithmic)
    points = ElementTree.fromstring(plot.draw([panel])).findall(".//{*}circle")
    heights = [float(point.get("cy")) for point in points]
    assert len(heights) == 3 and heights == sorted(heights, reverse=True)
    assert plot.TOP <= heights[-1] and heights[0] <= plot.BOTTOM
