"""`allow`, against a loopback server that goes by two names: 127.0.0.1 and localhost."""

import pytest

CLIENTS = {
    "http": "def main(input, http): return http.get(input).text",
    "async http": "async def main(input, http): return (await http.get(input)).text",
    "urllib": "from urllib.request import urlopen\ndef main(input): return urlopen(input).read().decode()",
    "thread": """
        from concurrent.futures import ThreadPoolExecutor
        from urllib.request import urlopen
        def main(input): return ThreadPoolExecutor().submit(urlopen, input).result().read().decode()
        """,
}


def get(flows, url, allow):
    job = f"{{script: get.py, input: '{url}', allow: [{allow}]}}"
    result = flows.run(f"{{stages: {{a: {{job: {job}}}}}, output: '${{stages.a.output}}'}}")
    return result["output"] or result["error"]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_script_reaches_only_its_hosts_also_across_redirects(flows, web, client):
    flows.script("get", CLIENTS[client])
    by_name = f"http://localhost:{web.server_port}"
    assert "not allowed to reach 127.0.0.1" in get(flows, f"{web.url}/a", "")
    assert "not allowed to reach localhost" in get(flows, f"{web.url}/to?{by_name}/b", "net:127.0.0.1")
    assert "<title>C" in get(flows, f"{by_name}/to?{by_name}/c", "net:LocalHost")
    assert [path for path in web.seen if not path.startswith("/to?")] == ["/c"]


def test_a_port_narrows_a_host(flows, web):
    flows.script("get", CLIENTS["urllib"])
    assert "<title>" in get(flows, web.url, f"net:127.0.0.1:{web.server_port}")
    assert "not allowed" in get(flows, web.url, f"net:127.0.0.1:{web.server_port - 1}")


@pytest.mark.parametrize(
    "call", ["socket.socket().connect(to)", "socket.socket(type=socket.SOCK_DGRAM).sendto(b'', to)"]
)
def test_bare_sockets_are_held_too_from_the_moment_of_import(flows, web, call):
    flows.script("get", f"import socket\nto = {web.server_address}\n{call}\ndef main(): return 'reached'")
    assert "not allowed to reach 127.0.0.1" in get(flows, "", "")


def test_one_scripts_allow_is_not_anothers(flows, web):
    flows.script("get", CLIENTS["urllib"])
    _, states = flows.states(f"""
        concurrency: 1
        stages:
          may: {{job: {{script: get.py, input: "{web.url}/may", allow: [net:127.0.0.1]}}}}
          may_not: {{job: {{script: get.py, input: "{web.url}/not"}}, follows: [may]}}
        """)
    assert (states, web.seen) == ({"may": "done", "may_not": "failed"}, ["/may"])
