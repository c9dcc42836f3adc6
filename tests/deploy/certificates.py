"""A private certificate authority, for servers on loopback that pods may reach too."""

import ssl

from tests.deploy.network import GATEWAY
from tests.deploy.programs import output


class Authority:
    def __init__(self, folder):
        self.ca, self.certificate = folder / "ca.crt", folder / "public.crt"
        self.key, ca_key = folder / "private.key", folder / "ca.key"
        # With a configuration of our own, the system's adds no extension.
        (config := folder / "openssl.cnf").write_text("[req]\ndistinguished_name=name\n[name]\n")
        make = ("openssl", "req", "-x509", "-config", config, "-newkey", "rsa:2048", "-nodes")
        output(
            *(*make, "-subj", "/CN=authority", "-keyout", ca_key, "-out", self.ca),
            *("-addext", "basicConstraints=critical,CA:TRUE", "-addext", "keyUsage=keyCertSign"),
        )
        output(
            *(*make, "-subj", "/CN=server", "-keyout", self.key, "-out", self.certificate),
            *("-CA", self.ca, "-CAkey", ca_key),
            *("-addext", f"subjectAltName=IP:127.0.0.1,IP:{GATEWAY}"),
        )
        self.trust = ssl.create_default_context(cafile=self.ca)
