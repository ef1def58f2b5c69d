"""Makes a key and a self-signed certificate. A process of its own does that, so that no manager holds its library."""

import sys
from subprocess import check_output


def self_signed() -> str:
    """The key and then the certificate, as PEM."""
    return check_output([sys.executable, "-P", "-m", __name__], text=True)


def _print_self_signed() -> None:
    from datetime import UTC, datetime

    from cryptography import x509
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=Treadle manager")
    always = (datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC))
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *always)
    print(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(), end="")
    print(builder.sign(key, SHA256()).public_bytes(Encoding.PEM).decode(), end="")


if __name__ == "__main__":
    _print_self_signed()
