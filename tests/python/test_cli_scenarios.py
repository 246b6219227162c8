"""`make bench` at a small size, and the page that is made of its results."""

import copy
import dataclasses
import os
import shutil
from xml.etree import ElementTree

import pytest

from bench import page, run
from bench.command import Laneway
from bench.measurements import Session, Task
from bench.results import Results
from bench.scenarios import FULL, SMALL
from bench.topics import TOPICS

ONE_MODEL = dataclasses.replace(SMALL, core=("mlp_small",), zoo=("mlp_small",), seconds=0.04)


@pytest.fixture(scope="module")
def session(cli, tmp_path_factory):
    laneway = Laneway(cli, "reference", os.environ["LANEWAY_ORT_LIBRARY"], False, tmp_path_factory.mktemp("cache"))
    return Session(laneway, ONE_MODEL, setups="shared", threads="1,3")


def measure(session, tasks, folder):
    assert all(run.run_task(session, task, folder, Results()) for task in tasks)
    return Results.read(folder / "reference.json")


@pytest.fixture(scope="module")
def one_model(session, tmp_path_factory):
    return measure(session, [Task("models", "mlp_small")], tmp_path_factory.mktemp("results"))


def page_of(results, scale, folder):
    file = folder / run.PAGE.name
    shutil.copy(run.PAGE, file)
    page.write(results, scale, file)
    return file.read_text()


@pytest.mark.full
@pytest.mark.parametrize("name", TOPICS)
def test_every_topic_gives_right_outputs(session, tmp_path, name):
    session = dataclasses.replace(session, scale=SMALL)
    tasks = TOPICS[name].tasks(SMALL, ["default"])
    session.prepare(tasks)
    results = measure(session, tasks, tmp_path)
    finding = TOPICS[name].judge(results, SMALL)
    assert finding.claims[0].holds, finding.markdown()


def test_the_page_shows_the_recorded_results(tmp_path):
    assert page_of(Results.read(run.RESULTS / "h100.json"), FULL, tmp_path) == run.PAGE.read_text()


def test_a_peak_over_the_budget_shows_in_the_verdict_and_in_the_plot(session, tmp_path):
    results = measure(session, [Task("memory")], tmp_path)
    assert TOPICS["memory"].judge(results, SMALL).holds()

    peak = {"device_mib": 1024, "memory": {"readings": 3, "points": [[0, 0], [1, 1024], [2, 8]]}}
    results.find("memory", "", "all")["results"][0] |= peak
    assert "**Missed**: memory peaks at 1,024 MiB of 66" in TOPICS["memory"].judge(results, SMALL).markdown()
    page_of(results, SMALL, tmp_path)
    assert "Laneway: at most 1.00 GiB" in ElementTree.parse(tmp_path / "memory.svg").getroot().itertext()


def test_no_verdict_holds_for_a_model_that_is_slower_wrong_or_missing(one_model):
    def verdicts(scale=ONE_MODEL, **ours):
        results = copy.deepcopy(one_model)
        for result in results.find("models", "mlp_small", "default")["results"]:
            result.update({"p50_ms": 1, "items_per_second": 100} | (ours if result["side"] == "laneway" else {}))
        return [claim.holds for claim in TOPICS["models"].judge(results, scale).claims]

    assert verdicts() == [True, True, True]
    assert verdicts(p50_ms=1.01) == [True, False, True]
    assert verdicts(items_per_second=99) == [True, True, False]
    assert verdicts(error="wrong") == [False, False, False]
    assert verdicts(SMALL) == [True, False, False]


@pytest.mark.parametrize(("rates", "holds"), [((100, 96, 200), True), ((100, 96, 93), False)])
def test_throughput_may_not_fall_below_the_best_with_fewer_threads(one_model, tmp_path, rates, holds):
    like = one_model.find("models", "mlp_small", "default")
    sweep = [
        like["results"][0] | {"threads": threads, "items_per_second": rate}
        for threads, rate in zip((1, 2, 4), rates, strict=True)
    ]
    results = Results([like | {"scenario": "threads", "part": "few", "results": sweep}])
    assert TOPICS["threads"].judge(results, ONE_MODEL).claims[1].holds == holds
    page_of(results, ONE_MODEL, tmp_path)
    assert len(ElementTree.parse(tmp_path / "threads.svg").findall(".//{*}circle")) == 3


def test_a_task_that_runs_out_of_time_is_reported(session, tmp_path, capsys):
    hurried = dataclasses.replace(session, laneway=dataclasses.replace(session.laneway, timeout=0.01))
    assert not run.run_task(hurried, Task("throughput", "mlp_small", "fp16"), tmp_path, Results())
    assert "throughput mlp_small fp16 FAILED: stopped after 0.01 s" in capsys.readouterr().out
