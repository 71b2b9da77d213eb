import subprocess


def ping(port):
    line = f"rping -c -a 127.0.0.1 -C 5 -V -v -p {port}"
    return subprocess.run(
        line.split(), capture_output=True, text=True, timeout=60, check=False
    )


def test_a_client_reaches_its_server(serve):
    serve("rping -s -C 5 -p 7001", 7001)
    assert ping(7001).stdout.count("ping data") == 5


def test_a_client_reports_memory_that_it_cannot_register(serve, fault):
    serve("rping -s -C 5 -p 7002", 7002)
    fault("fail ibv_reg_mr errno=ENOMEM")
    assert "reg_mr failed" in ping(7002).stderr
