"""Station files, scenarios and `.env`, as editors save them and people type them."""

import pytest

from lib_worker.definitions import Definitions
from lib_worker.errors import DefinitionError
from lib_worker.project import Project

STATION = '{\r\n"short_code": "L0", "line": "L", "name": "prüfen",\r\n"steps": [{"slug": "a"}]\r\n}\r\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_stations_and_scenarios_in_any_unicode(site, encoding):
    site.write(".orchestrator/stations/L0.JSON", STATION.encode(encoding))
    site.write(".orchestrator/scenarios/stations/L0/big.JSON", '{"payee": "Müller"}'.encode(encoding))
    assert Definitions.load(Project(site.root)).station("L0").name == "prüfen"
    assert Project(site.root).scenario("L0", "big") == {"payee": "Müller"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (STATION.encode("cp1252"), "Save it as UTF-8"),
        ("", "it is empty"),
        (STATION.replace('"a"', '"a", "config": {"limit": 1e999}'), "1e999 is not a number"),
        ("// checks\n" + STATION, "L0.json:1:1: .*no comments"),
        (STATION.replace("}]", "}],"), "comma"),
        (STATION.replace('"L0"', "\u201cL0\u201d"), "L0.json:2:15: .*straight double quotes"),
        (f"```json\n{STATION}```", "backticks"),
    ],
)
def test_a_slip_in_a_station_file_is_named(site, content, cause):
    site.write(".orchestrator/stations/L0.json", content)
    with pytest.raises(DefinitionError, match=cause):
        Definitions.load(Project(site.root))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_dotenv_in_any_usual_encoding(site, encoding):
    site.write(".env", "HOST = mail \r\n\r\n# für Müller\r\nexport PASSWORD='grün #$1'\r\n".encode(encoding))
    assert Project(site.root).dotenv() == {"HOST": "mail", "PASSWORD": "grün #$1"}


@pytest.mark.parametrize("line", ["PASSWORD: secret", "PASSWORD='secret", "secret"])
def test_a_bad_line_of_dotenv_is_named_and_not_shown(site, line):
    site.write(".env", f"HOST=mail\n\n\n{line}\n")
    with pytest.raises(DefinitionError, match=r"^\.env:4: expected NAME=value") as error:
        Project(site.root).dotenv()
    assert "secret" not in str(error.value)


def test_dotenv_in_an_unclear_code_page_is_refused_and_not_shown(site):
    site.write(".env", "PASSWORD=señal\n".encode("cp1252"))
    with pytest.raises(DefinitionError, match="Save it as UTF-8") as error:
        Project(site.root).dotenv()
    assert "ñ" not in str(error.value)
