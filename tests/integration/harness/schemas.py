"""Our own protobuf schemas. Speaking them to the real servers is what checks them."""

import importlib.util
import tempfile

from grpc_tools import protoc

from .paths import ROOT


def compile_schema(name: str):
    with tempfile.TemporaryDirectory() as directory:
        status = protoc.main(
            ["", f"-I{ROOT}/protocols", f"--python_out={directory}", f"{name}.proto"]
        )
        assert status == 0
        spec = importlib.util.spec_from_file_location(f"{name}_pb2", f"{directory}/{name}_pb2.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
