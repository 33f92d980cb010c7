"""TLS, certificate names and tokens."""

import socket
import ssl
import time

import grpc
import pytest

from harness import HOST, run
from harness.certificates import Authority
from harness.etcd import Client, Etcd, etcdctl, failure


def enable_auth(etcd):
    for name in ("root", "ann"):
        etcd.call("Auth.UserAdd", name=name, password="secret")
    etcd.call("Auth.RoleAdd", name="own")
    etcd.call("Auth.RoleGrantPermission", name="own", perm={"permType": 2, "key": b"ann"})
    etcd.call("Auth.UserGrantRole", user="ann", role="own")
    etcd.call("Auth.UserGrantRole", user="root", role="root")
    etcd.call("Auth.AuthEnable")


def test_mutual_tls_names_the_user_and_reloads(serve, tmp_path):
    authority = Authority(tmp_path / "ca")
    certificate, key = authority.issue("server")
    flags = {"cert_file": certificate, "key_file": key, "trusted_ca_file": authority.certificate}
    port = serve("etcd", client_cert_auth=True, bcrypt_cost=4, **flags).ports["etcd"]

    def connect(*identity):
        own = [path.read_bytes() for path in reversed(identity)]
        return Client(port, grpc.ssl_channel_credentials(authority.certificate.read_bytes(), *own))

    ann = authority.issue("ann")
    with (
        connect(*ann) as etcd,
        connect() as bare,
        connect(*Authority(tmp_path / "rogue").issue("root")) as rogue,
    ):
        enable_auth(etcd)
        etcd.put(b"ann", b"mine")
        assert failure(etcd.put, b"other") == (7, "etcdserver: permission denied")
        assert failure(bare.get, b"ann")[0] == failure(rogue.get, b"ann")[0] == 14

        authority.issue("server", "/CN=renewed")
        context = ssl.create_default_context(cafile=authority.certificate)
        context.load_cert_chain(*ann)
        with context.wrap_socket(
            socket.create_connection((HOST, port)), server_hostname=HOST
        ) as secured:
            assert secured.getpeercert()["subject"] == ((("commonName", "renewed"),),)
            secured.sendall(
                b'POST /v3/kv/range HTTP/1.0\r\nContent-Length: 14\r\n\r\n{"key":"YW5u"}'
            )
            assert b"user name is empty" in secured.recv(1000), "the gateway must not use the name"
        assert etcd.get(b"ann") == b"mine"
    assert (
        etcdctl(
            port, "--cacert", authority.certificate, "--cert", ann[0], "--key", ann[1], "get", "ann"
        )
        == "ann\nmine\n"
    )


def test_a_simple_token_outlasts_a_restart_but_not_disuse_or_tampering(serve):
    server = serve("etcd", bcrypt_cost=4)
    with Client(server.ports["etcd"]) as etcd:
        enable_auth(etcd)
        etcd.log_in("ann", "secret")
        ((_, token),) = etcd.metadata
    server.restart()
    assert etcdctl(server.ports["etcd"], "--user=ann:secret", "put", "ann", "v") == "OK\n"
    with Client(server.ports["etcd"]) as etcd:
        etcd.metadata = (("authorization", f"Bearer {token}"),)
        assert etcd.get(b"ann") == b"v"
        etcd.metadata = (("token", token.replace("YW5u", "cm9vdA")),)
        assert failure(etcd.get, b"ann") == (16, "etcdserver: invalid auth token")
    server.flags["auth_token_ttl"] = 1
    server.restart()
    time.sleep(2)
    with Client(server.ports["etcd"]) as etcd:
        etcd.metadata = (("token", token),)
        assert failure(etcd.get, b"ann")[0] == 16


KEYS = {
    "RS256": ("RSA",),
    "PS384": ("RSA",),
    "ES256": ("EC", "-pkeyopt", "ec_paramgen_curve:P-256"),
    "EdDSA": ("ED25519",),
    "HS512": ("ED25519",),  # any bytes will do
}


def test_no_jwt_is_issued_for_a_name_that_it_cannot_hold(serve, tmp_path):
    (tmp_path / "secret").write_text("secret")
    spec = f"jwt,sign-method=HS256,priv-key={tmp_path}/secret"
    with Client(serve("etcd", auth_token=spec, bcrypt_cost=4).ports["etcd"]) as etcd:

        def send(method):  # as bytes, since Python's protobuf refuses such a name
            call = etcd.channel.unary_unary(f"/etcdserverpb.Auth/{method}")
            return call(b"\x0a\x01\xff\x12\x06secret", timeout=60)

        send("UserAdd")
        enable_auth(etcd)
        assert failure(send, "Authenticate") == (
            3,
            "oxbridge: a JWT cannot name a user whose name is not UTF-8",
        )


@pytest.mark.parametrize("method", KEYS)
def test_etcd_and_oxbridge_accept_each_others_jwts(serve, tmp_path, method):
    run("openssl", "genpkey", "-algorithm", *KEYS[method], "-out", tmp_path / "key.pem")
    spec = f"jwt,sign-method={method},priv-key={tmp_path}/key.pem,ttl=10m"
    server = serve("etcd", auth_token=spec, bcrypt_cost=4)
    with (
        Etcd(tmp_path / "etcd", f"--auth-token={spec}", "--bcrypt-cost=4") as real,
        Client(real.port) as theirs,
        Client(server.ports["etcd"]) as ours,
    ):
        for etcd in (ours, theirs):
            enable_auth(etcd)
            etcd.log_in("root", "secret")
        ours.metadata, theirs.metadata = theirs.metadata, ours.metadata
        for etcd in (ours, theirs):
            etcd.put(b"k")
            etcd.call("Auth.RoleAdd", name="new")
            assert failure(etcd.put, b"k") == (3, "etcdserver: revision of auth store is old")
            head, body, signature = etcd.metadata[0][1].split(".")
            etcd.metadata = (("token", f"{head}.{body}.{signature[::-1]}"),)
            assert failure(etcd.put, b"k")[0] == 16
