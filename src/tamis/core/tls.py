"""Why a certificate was refused, in words that say how to mend it."""

_LACKING_EXTENSIONS = range(78, 94)  # the codes of OpenSSL's X509_STRICT checks


def explain_tls(error: BaseException) -> str:
    """Say why a server's certificate was refused, and how to mend one that lacks an extension."""
    cause = str(getattr(error, "verify_message", error))
    if getattr(error, "verify_code", 0) not in _LACKING_EXTENSIONS:
        return f"its certificate is refused: {cause}"
    return (
        f"its certificate is refused ({cause}), since from 3.13 Python holds certificates to RFC "
        "5280. Make the authority's again with `-addext basicConstraints=critical,CA:TRUE -addext "
        "keyUsage=critical,keyCertSign`, and sign the server's with an `-extfile` that has "
        "authorityKeyIdentifier=keyid and subjectAltName"
    )
