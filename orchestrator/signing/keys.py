"""Keys from PEM files. securesystemslib, which is an extra, makes and checks the signatures."""

import json
import os
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from orchestrator.errors import InputError
from orchestrator.records.base import sha256
from orchestrator.records.locations import Location, is_url, public
from orchestrator.runs.signature_files import PAYLOAD_TYPE, SignatureFile

PASSPHRASE = "ORCHESTRATOR_KEY_PASSPHRASE"
_MAX_BYTES = 2**16
_FEWEST_RSA_BITS = 2048


@dataclass(frozen=True)
class PublicKey:
    path: str
    key: Any

    @classmethod
    def at(cls, location: Location) -> "PublicKey":
        path, content = _read(location)
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives.serialization import load_pem_public_key

        if b"PRIVATE KEY-----" in content:
            raise InputError(
                f"{path} is a private key, and checking needs the public one. "
                "`openssl pkey -pubout` makes it."
            )
        try:
            return cls.of(path, load_pem_public_key(content))
        except (ValueError, UnsupportedAlgorithm):
            raise InputError(f"{path} is not a public key in PEM form.") from None

    @classmethod
    def of(cls, path: str, key: Any) -> "PublicKey":
        from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
        from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
        from securesystemslib.signer import SSlibKey

        if not (
            isinstance(key, ed25519.Ed25519PublicKey)
            or (isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == "secp256r1")
            or (isinstance(key, rsa.RSAPublicKey) and key.key_size >= _FEWEST_RSA_BITS)
        ):
            raise InputError(
                f"{path}: the key should be Ed25519, ECDSA on P-256, or RSA of at least "
                f"{_FEWEST_RSA_BITS} bits."
            )
        id = sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))
        return cls(path, SSlibKey.from_crypto(key, id))

    @property
    def id(self) -> str:
        """The SHA-256 of the key in DER form, which other tools can compute too."""
        return str(self.key.keyid)

    def made(self, signature: bytes, file: SignatureFile) -> bool:
        """Return whether this key made a signature of the file's statement, whatever id it has."""
        from securesystemslib.dsse import Envelope
        from securesystemslib.exceptions import VerificationError
        from securesystemslib.signer import Signature

        signatures = {self.id: Signature(self.id, signature.hex())}
        try:
            Envelope(file.payload, PAYLOAD_TYPE, signatures).verify([self.key], 1)
        except VerificationError:
            return False
        return True

    def signed(self, file: SignatureFile) -> bool:
        return any(self.made(signature, file) for _, signature in file.signatures)


@dataclass(frozen=True)
class PrivateKey:
    public: PublicKey
    signer: Any = field(repr=False)

    @classmethod
    def at(cls, location: Location) -> "PrivateKey":
        path, content = _read(location)
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives.serialization import load_pem_private_key
        from securesystemslib.signer import CryptoSigner

        if b"PRIVATE KEY-----" not in content and b"PUBLIC KEY-----" in content:
            raise InputError(f"{path} is a public key, and signing needs the private one.")
        encrypted = b"ENCRYPTED PRIVATE KEY" in content or b"Proc-Type: 4,ENCRYPTED" in content
        passphrase = os.fsencode(os.environ.get(PASSPHRASE, "")) if encrypted else None
        if encrypted and not passphrase:
            raise InputError(f"{path} is encrypted. Set {PASSPHRASE} to its passphrase.")
        try:
            key = load_pem_private_key(content, passphrase)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            if passphrase:
                raise InputError(f"{PASSPHRASE} is not the passphrase of {path}.") from None
            raise InputError(
                f"{path} is not a private key in PEM form. "
                "`openssl genpkey -algorithm ed25519` makes one."
            ) from None
        public_key = PublicKey.of(path, key.public_key())
        return cls(public_key, CryptoSigner(key, public_key.key))

    def envelope(self, statement: bytes) -> bytes:
        """Sign an in-toto statement, and return the DSSE envelope as JSON."""
        from securesystemslib.dsse import Envelope

        envelope = Envelope(statement, PAYLOAD_TYPE, {})
        envelope.sign(self.signer)
        return json.dumps(envelope.to_dict(), indent=1).encode() + b"\n"


def _read(location: Location) -> tuple[str, bytes]:
    if not (find_spec("securesystemslib") and find_spec("cryptography")):
        raise InputError(
            'Keys need the sign extra. In orchestrator\'s source folder, run pip install ".[sign]".'
        )
    # A key that is given in place of its path must not be repeated in a message.
    if not isinstance(location, str | os.PathLike) or "-----" in os.fspath(location):
        raise InputError("key should be the path of a PEM file, not the key itself.")
    path = os.fspath(location)
    if is_url(path):
        raise InputError(f"{public(path)}: a key should be a file on this machine.")
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return path, file.read(_MAX_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read the key {path}: {error.strerror}.") from None
