"""Every route that gives a score also says whether the verdict is certified."""

import json
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from agent.cli.commands.scan import _line
from agent.daemon.api.shapes import Answer
from agent.daemon.callers import Caller, Role
from agent.daemon.events import Origin
from agent.store import models
from tests.agent.daemon.harness import json_events
from tests.support import invoke, json_lines
from vendor_kit.attacks.control import PE_RULES


@pytest.fixture(params=[True, False])
def certified(request, monkeypatch):
    """The site's model flags every file, with a forest that is certified or is not."""
    load = models.load

    def flagging(*arguments):
        model = load(*arguments)
        return replace(model, forests=(replace(model.forests[request.param], offset=100.0),))

    monkeypatch.setattr(models, "load", flagging)
    return request.param


def test_a_scan_says_so_to_analysts_only(certified, make_service, samples):
    service = make_service()
    verdict = service.answer(lambda: service.scanner.scan_path(samples.good), Origin("api"))
    assert (verdict.verdict, verdict.certified) == ("malicious", certified)
    assert ("; certified" in _line(verdict)) == certified
    assert json_events(service.log.path)[0]["insitu"]["certified"] is certified
    assert Answer.of(verdict, Caller("a", Role.ANALYST)).certified is certified
    assert "certified" not in Answer.of(verdict, Caller("s", Role.SCANNER)).model_fields_set


def test_the_commands_say_so(certified, home, samples, shared, tmp_path):
    (line,) = json_lines(invoke("insitu", "--home", home, "scan", "--json", samples.good, expect=1))
    assert line["certified"] is certified
    table, output = shared / "data/pe-brazil.parquet", tmp_path / "scored.parquet"
    invoke("insitu", "--home", home, "score", table, "-o", output)
    assert set(pq.read_table(output)["certified"].to_pylist()) == {certified}


def test_explain_says_what_it_rests_on(certified, home, samples):
    found = json.loads(invoke("insitu", "--home", home, "explain", samples.good, "--json").stdout)
    printed = invoke("insitu", "--home", home, "explain", samples.good).stdout
    assert bool(found["certified_by"]) == ("verdict is certified" in printed) == certified
    control = PE_RULES.over([ground["column"] for ground in found["certified_by"]])
    assert not control.free.any()
    assert control.grow.tolist() == [ground["can_grow"] for ground in found["certified_by"]]
