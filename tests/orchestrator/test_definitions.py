import pytest

from fob_orc.errors import Refused
from lib_worker.definitions import Definitions, Station
from tests.orchestrator.rig import report, station


def actions(changes):
    return {change["code"]: (change["action"], *change["fields"]) for change in changes}


def codes(page):
    return [one["short_code"] for one in page["data"]]


def test_a_push_says_what_changed_and_is_harmless_to_repeat(orc):
    files = [station("L0"), station("L1", dependencies=["L0"], tags=["b", "a"])]
    assert set(actions(orc.definitions.push([], files, dry_run=True))) == {"L", "L0", "L1"}
    assert orc.stations.list()["data"] == []
    orc.definitions.push([], files)
    stored = orc.stations.list()["data"]
    assert set(actions(orc.definitions.push([], files)).values()) == {("unchanged",)}
    assert set(actions(orc.definitions.push([], stored)).values()) == {("unchanged",)}
    assert actions(orc.definitions.push([], [station("L0", concurrency=3)])) == {"L0": ("updated", "concurrency")}


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"dependencies": ["L00"]}, "no station 'L00'. Did you mean 'L0'"),
        ({"dependencies": ["L1"]}, "cycle"),
        ({"schedule_cron": "0 0 31 2 *"}, "never fires"),
    ],
)
def test_one_bad_station_stops_the_whole_push(orc, fields, complaint):
    with pytest.raises(Refused, match=complaint):
        orc.definitions.push([{"code": "L"}], [station("L0"), station("L1", **fields)])
    assert orc.stations.list()["data"] == orc.lines.list()["data"] == []


def test_pushing_stations_leaves_their_line_where_it_is(orc):
    orc.lines.create({"code": "L", "location": "berlin"})
    orc.definitions.push([], [station("L1")])
    assert codes({"data": orc.worker("berlin").definitions()["stations"]}) == ["L1"]
    assert orc.worker("local").definitions()["stations"] == []


def test_an_update_changes_only_what_is_sent_and_dependencies_follow(orc):
    orc.stations.create(station("L1", dependencies=["first"], name="check", timeout_seconds=None))
    orc.stations.create(station("L0", id="first"))
    orc.stations.update("first", {"short_code": "L00"})
    changed = orc.stations.update("L1", {"concurrency": 2})
    assert [changed[key] for key in ("name", "timeout_seconds", "dependencies")] == ["check", None, ["L00"]]
    for clash in station("L2", id="first"), station("l1"):
        with pytest.raises(Refused) as refusal:
            orc.stations.create(clash)
        assert refusal.value.status == 409


def test_a_copied_file_with_the_same_id_is_a_new_station_and_a_renamed_one_is_not(orc):
    orc.definitions.push([], [station("L1", id="one")])
    orc.definitions.push([], [station("L1", id="one"), station("L2", id="one")])
    orc.definitions.push([], [station("L3", id="one")])
    assert codes(orc.stations.list()) == ["L2", "L3"]


def test_one_stations_id_is_never_anothers_code(orc):
    orc.definitions.push([], [station("L0", id="L1"), station("L1", id="L1")])
    assert orc.records.get(orc.runs.trigger("L1"))["station"] == "L1"
    orc.stations.update("L1", {"short_code": "L2"})
    for clash in station("L1"), station("L3", id="L0"):
        with pytest.raises(Refused, match="is taken"):
            orc.stations.create(clash)


def test_history_stands_in_the_way_of_deleting(orc):
    orc.stations.create(station("L1"))
    waiting = orc.runs.trigger("L1")
    for delete in lambda: orc.stations.delete("L1"), lambda: orc.lines.delete("L"):
        with pytest.raises(Refused) as refusal:
            delete()
        assert refusal.value.status == 409
    orc.stations.archive("L1")
    assert orc.records.get(waiting)["status"] == "cancelled"
    assert (codes(orc.stations.list()), codes(orc.stations.list(include_archived=True))) == ([], ["L1"])
    assert orc.worker("local").definitions()["stations"][0]["is_enabled"] is False
    with pytest.raises(Refused, match="archived"):
        orc.runs.trigger("L1")
    orc.stations.delete("L1", cascade=True)
    orc.lines.delete("L")
    assert orc.records.list()["page_context"]["total"] == 0


def test_a_station_whose_file_is_gone_is_unscheduled_until_it_returns(rules):
    present = Definitions(stations={"L1": Station(**station("L1", schedule_cron="@daily"))})
    rules.definitions.mirror(present)
    rules.definitions.mirror(Definitions())
    assert rules.runs.schedules() == []
    assert rules.worker("local").report("project", None, [report("late")]) == {}
    rules.definitions.mirror(present)
    assert len(rules.runs.schedules()) == 1
    rules.stations.archive("L1")
    rules.definitions.mirror(present)
    assert rules.runs.schedules() == []
