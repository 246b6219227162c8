"""`make bench`'s scenarios at a small size, and the page that is made of their results."""

import json
import os
import shutil
from xml.etree import ElementTree

import pytest

from bench import run, scenarios
from bench.command import Laneway


@pytest.fixture(scope="module")
def measure(cli):
    laneway = Laneway(cli, "reference", os.environ["LANEWAY_ORT_LIBRARY"], verbose=False)
    return lambda name: scenarios.SCENARIOS[name].measure(laneway, scenarios.SMALL)


@pytest.mark.full
@pytest.mark.parametrize("name", scenarios.SCENARIOS)
def test_every_scenario_gives_right_outputs(measure, name):
    finding = scenarios.SCENARIOS[name].judge(measure(name))
    assert finding.claims[0].holds, finding.line()


def test_a_peak_over_the_budget_shows_on_the_page_and_in_the_plot(measure, tmp_path):
    parts = measure("memory")
    assert scenarios.SCENARIOS["memory"].judge(parts).holds()

    parts["all"]["results"][0] |= {"device_mib": 1024, "memory": {"readings": 3, "points": [[0, 0], [1, 1024], [2, 8]]}}
    run.save([{"scenario": "memory", "part": "all"} | parts["all"]], tmp_path)
    page = tmp_path / run.PAGE.name
    shutil.copy(run.PAGE, page)
    run.write_docs(json.loads((tmp_path / "reference.json").read_text()), page)
    assert "**Missed**: memory peaks at 1,024 MiB of 66" in page.read_text()
    assert "Laneway: at most 1.00 GiB" in ElementTree.parse(tmp_path / run.PLOT).getroot().itertext()
