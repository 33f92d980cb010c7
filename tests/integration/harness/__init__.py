"""What the integration tests share: processes, ports, waiting, stores and the server under test."""

from . import oxia
from .oxbridge import Oxbridge
from .paths import CACHE, ROOT, binary, cached
from .ports import HOST, free_port, port_open
from .process import Process, run
from .stores import STORES, EmbeddedStore, Record, Store
from .waiting import wait_until

__all__ = [
    "CACHE",
    "HOST",
    "ROOT",
    "STORES",
    "EmbeddedStore",
    "Oxbridge",
    "Process",
    "Record",
    "Store",
    "binary",
    "cached",
    "free_port",
    "oxia",
    "port_open",
    "run",
    "wait_until",
]
