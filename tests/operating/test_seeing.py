import json
import shutil
import subprocess
import sys
from importlib.metadata import version

from tests.operating.commands import asked, on_terminal
from tests.orchestrator import rig
from tests.support import conveyor, intake, until

FAMILY = """
@define_step(slug="split", side_effects=False)
def split(workpiece, ctx):
    for number in range(3):
        ctx.create_workpiece(f"row-{number}", files={"n.json": str(number)})

@define_step(slug="book", side_effects=False)
def book(workpiece):
    assert workpiece.id != "row-1", "no account"

@define_step(slug="total", side_effects=False)
def total(workpieces, ctx):
    extra = int(os.environ.get("EXTRA", 0))
    ctx.create_workpiece("summary", files={"sum.json": str(extra + sum(w.read_json("n.json") for w in workpieces))})
"""


def test_a_document_is_followed_both_ways_through_split_dismissal_gather_and_archive(site):
    def show(id):
        return asked(site, "workpieces", "show", id)

    site.steps(FAMILY)
    site.line("split")
    site.station("L2", conveyor("L1/output", "L2"), "book")
    site.station("L3", conveyor("L2/output", "L3"), "total", gather={"by": "parent"})
    site.station("L4", {"slug": "lib-worker:archive", "config": {"source_bin": "L3/output", "target_dir": "kept"}})
    site.drop("statement.csv", "rows")
    site.run()
    assert "the family of statement is held back by L2/failed/row-1" in on_terminal(site, "lines", "status", "L")
    site.fob("workpieces", "dismiss", "row-1", "--note", "not ours")
    site.run()
    children = show("statement")["children"]["items"]
    assert [child["state"] for child in children] == ["gathered", "dismissed", "gathered"]
    row = show("row-2")
    assert (row["parent"]["id"], row["gathered_into"]["items"][0]["state"]) == ("statement", "archived")
    assert [stay["station"] for stay in row["journey"]] == ["L1", "L2"]
    shown = site.fob("workpieces", "show", "summary").stdout
    assert all(words in shown for words in ("archived at L4", "kept/summary", "Members", "row-0", "row-2"))
    assert "not ours" in site.fob("workpieces", "show", "row-1").stdout

    assert asked(site, "stations", "replay", "L1")["changed"] == []
    changed = asked(site, "stations", "replay", "L3", env={"EXTRA": "5"})["changed"]
    assert [(each["id"], each["how"]) for each in changed] == [
        (id, ["summary: sum.json: 2 -> 7"]) for id in ("row-0", "row-2")
    ]


def test_torn_logs_strays_and_hostile_text_break_no_command(site):
    site.steps(r"""
    @define_step(slug="work", side_effects=False)
    def work(workpiece):
        if workpiece.id == "bad":
            raise Fail("\x1b[2J[bold]loud[/bold]\x9b")
        return {"payee": "Müller \x1b]0;title\x07"}
    """)
    site.line("work")
    site.drop("good", "1")
    site.drop("bad", "2")
    site.run()
    site.path("L1/failed/notes.txt").write_text("a stray")
    with site.path("L1/failed/bad/log.jsonl").open("a") as log:
        log.write('{"ts": "2027-')
    listed, shown = site.fob("workpieces", "list"), site.fob("workpieces", "show", "bad", "--log")
    assert "L1/failed/notes.txt" in listed.stderr and "is torn" in shown.stderr
    tried = site.fob("steps", "run", "work", "--workpiece", "bad", code=1)
    for text in (
        listed.stdout,
        shown.stdout,
        tried.stdout + tried.stderr,
        on_terminal(site, "workpieces", "show", "good"),
    ):
        assert not {"\x1b", "\x9b", "\x07"} & set(text)
    assert "[bold]loud[/bold]" in listed.stdout
    assert [row["id"] for row in asked(site, "workpieces", "list", "--grep", "MÜLLER")] == ["good"]
    assert "notes.txt" in site.fob("stations", "status", "L1").stdout
    assert "Retried 1" in site.fob("workpieces", "retry", "--bin", "L1/failed").stdout


def test_a_slip_is_answered_with_the_nearest_and_an_ambiguous_id_is_refused(site):
    site.station("L0", intake())
    site.drop("INV-1001.xml", "1")
    site.drop("INV-1001.pdf", "2")
    site.run()
    assert "Did you mean 'INV-1001'?" in site.fob("workpieces", "show", "INV-1010", code=1).stderr
    assert "Did you mean 'L0'?" in site.fob("stations", "status", "l0", code=2).stderr
    assert "That is a line" in site.fob("stations", "status", "L", code=2).stderr
    assert "Lines: L." in site.fob("workpieces", "list", "--line", "X", code=2).stderr
    assert "workpieces" in site.fob("workpiece", "list", code=2).stderr
    assert "Did you mean 'lines run' or 'stations run' or 'steps run'?" in site.fob("run", "L", code=2).stderr
    assert "L0/output/INV-1001~2" in site.fob("workpieces", "dismiss", "INV-1001", code=1).stderr
    site.fob("workpieces", "dismiss", "L0/output/INV-1001~2")
    assert site.bin("L0/output") == ["INV-1001"]


def test_a_line_is_drawn_with_its_branches(site):
    site.copy_examples()
    drawing = site.fob("lines", "show", "AP").stdout
    assert " ├─ output ─▶ AP3\n └─ output/large ─▶ AP2\n" in drawing and "[0 14 * * FRI Europe/Berlin]" in drawing


def test_a_station_that_cannot_work_is_not_called_healthy(site):
    def health():
        return asked(site, "lines", "status")[0]["health"]

    total = '@define_step(slug="total")\ndef total(workpieces, config): '
    site.write(".env", "BANK=hush-1234\n")
    site.steps(total + 'raise ValueError("refused " + config["key"])')
    site.line({"slug": "total", "config": {"key": "{{env.BANK}}"}}, watch=True)
    site.drop("one", "1")
    site.start().wait_for("run failed")
    assert health() == "last run failed"
    for command in ("stations", "status"), ("doctor",):
        assert "L1: last run failed: Step total failed: ValueError: refused ***" in site.fob(*command).stdout
    site.steps(f"import nowhere\n{total}pass")
    until(lambda: health() == "cannot run")
    assert "No module named 'nowhere'" in on_terminal(site, "lines", "status", "L")
    site.steps(total + "pass")
    until(lambda: health() == "ok" and site.bin("L1/output"))


def test_the_status_table_needs_no_heavy_library(site):
    site.line("work")
    command = [sys.executable, "-X", "importtime", "-m", "fob_worker", "lines", "status", "L"]
    done = subprocess.run(command, cwd=site.root, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and not imported & {"pydantic", "rich", "sqlalchemy", "httpx"}


def test_both_commands_tell_the_version(site):
    assert site.fob("--version").stdout == site.orc("--version").stdout == f"{version('fob-lines')}\n"


def test_the_doctor_names_what_keeps_work_from_flowing(site):
    def found(code):
        return [" ".join(each.values()) for each in asked(site, "doctor", code=code) if each["level"] != "ok"]

    site.steps('@define_step(slug="work")\ndef work(workpiece): workpiece.route("odd")')
    site.line("work", watch=True)
    site.station("L2", conveyor("L1/output", "L2"))
    site.drop("one", "1")
    site.run()
    shutil.rmtree(site.root / "inbox")
    text = "\n".join(found(1))
    for words in (
        "L2: nothing triggers",
        "inbox: it is missing. Make the folder",
        "drains L1/output/odd, which holds 1",
        "drains L2/input",
    ):
        assert words in text
    site.station("L2", conveyor("L1/output", "L2"), "wrok")
    assert "Did you mean 'work'?" in found(2)[0]


def test_the_doctor_finds_no_error_in_the_examples(site):
    site.copy_examples()
    found = [each for each in asked(site, "doctor") if each["check"] in ("definitions", "inboxes", "bins")]
    (warning,) = [each["text"] for each in found if each["level"] != "ok"]
    assert warning.startswith("ML0 is disabled.") and "IMAP_HOST" in warning


def test_the_doctor_names_slips_that_raise_no_error(site):
    site.steps('@define_step(slug="work")\ndef work(workpiece, config): pass')
    site.station("L0", intake(pattern=".csv"))
    site.station("L1", conveyor("L0/output", "L1"), {"slug": "work", "config": {"token": "{{HR_TOKEN}}"}})
    site.station("L2", conveyor("L0/output", "L1"), {"slug": "work", "config": {"sum": "{{wrok.sum}} {{work.sum}}"}})
    site.drop("claims.csv", "1")
    text = site.fob("doctor").stdout
    for words in (
        "not matching the pattern '.csv': claims.csv",
        "write {{env.HR_TOKEN}}",
        "{{wrok.sum}} names no step of any station. Did you mean 'work'?",
        "L2 moves work to L1/input, and nothing to its own input",
        "L1, L2 take from L0/output",
    ):
        assert words in text
    assert "{{work.sum}}" not in text


def test_the_doctor_names_edits_that_were_not_pushed(site, tmp_path):
    site.station("L0", intake())
    key = json.loads(
        site.orc("keys", "create", "root", "--role", "admin", "--database", tmp_path / "db", "--json").stdout
    )
    server = rig.Server(tmp_path / "db", tmp_path / "server.log")
    try:
        site.env |= rig.environment(server.url, key)
        site.orc("push")
        assert "differ" not in site.fob("doctor").stdout
        site.station("L0", intake(pattern="*.pdf"))
        assert "differ from what was pushed, which rules: L0 (steps" in site.fob("doctor").stdout
    finally:
        server.kill()


def test_the_config_shows_no_secret(site):
    site.write(
        ".env", "ORCHESTRATOR_URL=http://127.0.0.1:1\nORCHESTRATOR_API_KEY=key-1\nORCHESTRATOR_API_SECRET=hush-1\n"
    )
    shown = site.fob("config", "show", "--json").stdout
    assert json.loads(shown)["orchestrator"] == "http://127.0.0.1:1" and "hush-1" not in shown and "key-1" not in shown
