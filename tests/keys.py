"""Key pairs as PEM files."""

from pathlib import Path
from typing import NamedTuple

from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ed25519


class Pair(NamedTuple):
    private: Path
    public: Path


def key_pair(folder, name, key=None, passphrase=None):
    key = key or ed25519.Ed25519PrivateKey.generate()
    pair = Pair(folder / f"{name}.pem", folder / f"{name}.pub.pem")
    cipher = pem.BestAvailableEncryption(passphrase.encode()) if passphrase else pem.NoEncryption()
    pair.private.write_bytes(key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, cipher))
    form = pem.PublicFormat.SubjectPublicKeyInfo
    pair.public.write_bytes(key.public_key().public_bytes(pem.Encoding.PEM, form))
    return pair
