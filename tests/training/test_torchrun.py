import socket
from types import SimpleNamespace

import psutil

from revue_core.training.settings import ComputeSettings
from revue_core.training.torchrun import find_gloo_interface


def test_gloo_uses_the_interface_that_routes_to_the_rendezvous(monkeypatch):
    interfaces = {
        "hostname-interface": [SimpleNamespace(address="127.0.1.1")],
        "routed-interface": [SimpleNamespace(address="127.0.0.1")],
    }
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: interfaces)
    with socket.create_server(("127.0.0.1", 0)) as server:
        rendezvous = f"127.0.0.1:{server.getsockname()[1]}"
        compute = ComputeSettings(other_nodes=("env",), rendezvous=rendezvous, shared_folder=".")
        assert find_gloo_interface(compute) == "routed-interface"
