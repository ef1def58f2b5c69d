"""Prints a new key and a self-signed certificate. It runs once, as a process, so that no manager holds its library."""

from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

if __name__ == "__main__":
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=Treadle manager")
    always = (datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC))
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *always)
    print(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(), end="")
    print(builder.sign(key, SHA256()).public_bytes(Encoding.PEM).decode(), end="")
