"""The certificate with which the lab's Redis, or the dashboard, speaks TLS: one that is given, or one of its own."""

import hashlib
import ipaddress
import socket
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gpuqueue import config
from gpuqueue.errors import InputError
from gpuqueue.server.listening import own_addresses

NO_EXPIRY = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)  # as RFC 5280 writes it


@dataclass(frozen=True)
class Certificate:
    path: Path
    key_path: Path

    @classmethod
    def load(cls, path: Path, key_path: Path, cure: str) -> "Certificate":
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(path, key_path, password="")
        except OSError:
            raise InputError(f"{path} and {key_path} are not a certificate and its key.\n{cure}") from None
        return cls(path, key_path)

    @classmethod
    def given(cls, path: Path | None, key_path: Path | None, no_tls: bool) -> "Certificate | None":
        """Return the certificate of `--tls-cert` and `--tls-key`, if they are given."""
        if not path and not key_path:
            return None
        if no_tls:
            raise InputError("--no-tls takes no certificate.\nDrop it, or drop --tls-cert and --tls-key.")
        if not path or not key_path:
            raise InputError("TLS needs a certificate and its key.\nGive both --tls-cert and --tls-key, or neither.")
        return cls.load(path, key_path, "Give two PEM files; the key must have no passphrase.")

    @classmethod
    def own(cls, folder: Path) -> "Certificate":
        """Return the self-signed certificate in this folder. The first call makes it."""
        path, key_path = folder / "certificate.pem", folder / "certificate.key"
        if not path.exists():
            certificate, key = _self_signed()
            config.write_private(key_path, key)
            config.write_private(path, certificate)
        return cls.load(path, key_path, "Put both back from a backup, or remove them to have new ones made.")

    def _read(self) -> x509.Certificate:
        return x509.load_pem_x509_certificates(self.path.read_bytes())[0]

    @property
    def fingerprint(self) -> str:
        """Return its SHA-256 fingerprint, in hex."""
        return hashlib.sha256(self._read().public_bytes(serialization.Encoding.DER)).hexdigest()

    @property
    def hosts(self) -> list[str]:
        """Return the names and addresses that it is for, without wildcards."""
        names = [
            str(name.value)
            for extension in self._read().extensions
            if isinstance(extension.value, x509.SubjectAlternativeName)
            for name in extension.value
            if isinstance(name, x509.DNSName | x509.IPAddress)
        ]
        return [name for name in names if "*" not in name]


def _self_signed() -> tuple[bytes, bytes]:
    """Return a new certificate for this machine and its key, both in PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "gpuqueue")])
    names = [x509.DNSName(name) for name in (socket.gethostname(), "localhost") if name.isascii()]
    addresses = [x509.IPAddress(ipaddress.ip_address(address)) for address in (*own_addresses(), "127.0.0.1", "::1")]
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(datetime.now(UTC) - timedelta(days=1))
        .not_valid_after(NO_EXPIRY)
        .add_extension(x509.SubjectAlternativeName([*names, *addresses]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    return certificate.public_bytes(pem), key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
