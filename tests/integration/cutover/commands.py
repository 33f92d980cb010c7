"""`oxbridge import`, `export` and `verify`, by their JSON."""

import json

from harness import HOST, binary, run

TIMEOUT_S = 240


def oxbridge(*arguments, status=0):
    done = run(binary("oxbridge"), *arguments, "--json", check=False, timeout=TIMEOUT_S)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def import_into(store, protocol, source, *flags, status=0):
    return oxbridge("import", protocol, source, "--store", store.address, *flags, status=status)


def dry_run(protocol, source, *flags):
    return oxbridge("import", protocol, source, "--dry-run", *flags)


def refusal(protocol, source, *flags):
    return oxbridge("import", protocol, source, "--dry-run", *flags, status=1)["error"]


def warnings(protocol, source, *flags):
    return "\n".join(dry_run(protocol, source, *flags)["warnings"])


def assert_same(protocol, left, right, *flags):
    report = oxbridge("verify", protocol, left, right, *flags)
    assert report["same"] and report["differences"] == [] and report["compared"]
    return report


def differences(protocol, left, right, *flags):
    report = oxbridge("verify", protocol, left, right, *flags, status=1)
    return {(found["key"], found["what"]) for found in report["differences"]}


def at(port):
    return f"{HOST}:{port}"


def flip(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 0x55]))
