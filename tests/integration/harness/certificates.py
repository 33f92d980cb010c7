"""A certificate authority for one test."""

from pathlib import Path

from .process import run


class Authority:
    def __init__(self, directory: Path):
        self.directory = directory
        directory.mkdir()
        self.certificate, self.key = self._make("ca", f"/CN={directory.name}")

    def _make(self, name, subject, *options):
        paths = self.directory / f"{name}.pem", self.directory / f"{name}.key"
        key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")
        run(
            "openssl",
            "req",
            "-x509",
            *key,
            "-subj",
            subject,
            "-out",
            paths[0],
            "-keyout",
            paths[1],
            *options,
        )
        return paths

    def issue(self, name: str, subject: str | None = None) -> tuple[Path, Path]:
        """A certificate and its key, good for a client and for a server on loopback."""
        extensions = ("subjectAltName=IP:127.0.0.1,DNS:localhost", "basicConstraints=CA:FALSE")
        options = [word for extension in extensions for word in ("-addext", extension)]
        return self._make(
            name, subject or f"/CN={name}", "-CA", self.certificate, "-CAkey", self.key, *options
        )

    def keystore(self, name: str, password: str, subject: str | None = None) -> Path:
        certificate, key = self.issue(name, subject)
        path = self.directory / f"{name}.p12"
        run(
            "openssl",
            "pkcs12",
            "-export",
            "-in",
            certificate,
            "-inkey",
            key,
            "-out",
            path,
            "-passout",
            f"pass:{password}",
        )
        return path

    def truststore(self, password: str) -> Path:
        path = self.directory / "trust.p12"
        run(
            "keytool",
            "-importcert",
            "-noprompt",
            "-file",
            self.certificate,
            "-keystore",
            path,
            "-storepass",
            password,
        )
        return path
