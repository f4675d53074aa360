"""One digest for tests that compare models."""

from steadfact.replicability.fingerprint import Fingerprinter


def compute_fingerprint(value):
    """Return one digest of a value and of all the user code that is reachable from it."""
    fingerprinter = Fingerprinter()
    value_digest = fingerprinter.compute_digest(value)
    return fingerprinter.compute_digest([value_digest, fingerprinter.compute_code_digests()])
