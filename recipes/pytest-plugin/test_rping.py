import pytest


def test_a_client_reaches_its_server(fabric):
    fabric.start("rping -s -C 5", node="a", port=7174)
    client = fabric.run("rping -c -a a -C 5 -V -v", node="b")
    assert client.stdout.count("ping data") == 5


@pytest.mark.fabric(link="roce")
def test_a_client_reports_memory_that_it_cannot_register(fabric):
    fabric.start("rping -s -C 5", node="a", port=7174)
    fabric.fault("fail ibv_reg_mr errno=ENOMEM node=b")
    client = fabric.run("rping -c -a a -C 5", node="b", check=False)
    assert "reg_mr failed" in client.stderr
