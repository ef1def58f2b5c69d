"""The manager's certificate: the admin's own, or one that it makes and that tickets pin."""

import hashlib
import ssl
from collections.abc import Callable
from tempfile import TemporaryFile

from treadle.manager.records import Certificate
from treadle.manager.store import Store
from treadle.model.errors import InputError
from treadle.model.settings.manager import ManagerSettings


async def server_context(
    settings: ManagerSettings, store: Store, new_pem: Callable[[], str]
) -> tuple[ssl.SSLContext, str]:
    """Also gives the fingerprint to pin. An admin's certificate has none, so that it can be renewed."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.num_tickets = 0  # nobody resumes a session
    if settings.certificate:
        try:
            context.load_cert_chain(settings.certificate, settings.private_key or None, password=lambda: "")
        except OSError as error:
            cause = f"no certificate and matching key, without a password, can be read ({error.strerror})"
            raise InputError(cause, settings.certificate) from None
        return context, ""
    certificate = await store.certificate() or await store.certificate(Certificate("", new_pem()))
    assert certificate
    with TemporaryFile("w") as file:
        print(certificate.pem, file=file, flush=True)
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    public = certificate.pem[certificate.pem.index(ssl.PEM_HEADER) :]
    return context, hashlib.sha256(ssl.PEM_cert_to_DER_cert(public)).hexdigest()
