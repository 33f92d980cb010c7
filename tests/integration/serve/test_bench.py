"""oxbridge-bench."""

import json

import pytest

from harness import binary, run


def bench(server, protocol, *flags):
    program = [binary("oxbridge-bench"), protocol, server.address(protocol)]
    return run(*program, "--keys=500", "--connections=3", "--in-flight=7", *flags, check=False)


@pytest.mark.parametrize("protocol", ["zk", "etcd"])
def test_it_reports_each_workload_and_fails_on_a_wrong_value(serve, protocol):
    server = serve(protocol)
    for workload, count in {"insert": 500, "overwrite": 900, "mixed": 900, "read": 900}.items():
        done = bench(server, protocol, f"--workload={workload}", "--operations=900", "--json")
        result = json.loads(done.stdout)
        assert result["operations"] == count
        assert 0 < result["p50_us"] <= result["p99_us"] <= result["max_us"]
    done = bench(server, protocol, "--workload=read", "--skip-load", "--value-bytes=63")
    assert (done.returncode, "wrong reply for /b/" in done.stderr) == (1, True)
