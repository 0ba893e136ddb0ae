"""One user's grammar costs only that user."""

from contextlib import ExitStack, closing

import pytest
from moesaic_server import wait_until

COMPLETIONS = "/v1/completions"


def constrained(regex):
    return {"prompt": "a", "max_tokens": 8, "temperature": 0, "structured_outputs": {"regex": regex}}


def test_slow_compiles_let_a_quick_one_overtake_and_end_with_their_clients(server):
    status, reply = server.exchange(COMPLETIONS, constrained("a"))
    if status == 400 and "without XGrammar" in reply["error"]["message"]:
        pytest.skip("this build has no XGrammar")

    # There are more grammars than threads, and each would compile until it exceeded the time limit.
    slow = [constrained(".?" * (3000 + number)) for number in range(5)]
    with ExitStack() as clients:
        for body in slow * 2:
            clients.enter_context(closing(server.begin(COMPLETIONS, body)))
        wait_until(lambda: server.call("/load")["server_load"] == 10)
        assert server.call(COMPLETIONS, constrained("quick"))["choices"][0]["text"] == "quick"
        load = server.call("/load")
        assert (load["server_load"] >= 10, load["running"]) == (True, 0)
    wait_until(lambda: server.call("/load")["server_load"] == 0)
