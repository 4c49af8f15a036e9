"""Keep the credentials of a tracking URI out of messages."""

import re
from urllib.parse import unquote

_MIN_SUBSTRING_LENGTH = 4
"""A shorter secret is redacted only as a whole word."""


def split_http_credentials(uri: str) -> tuple[str, dict[str, str]]:
    """Move the credentials of an HTTP URI to MLflow's environment variables.

    They end at the last "@", so that a password with an unescaped "/" is not taken for a host.
    """
    if not (match := re.fullmatch(r"(https?://)(.*)@(.*)", uri, re.I | re.S)):
        return uri, {}
    username, _, password = match[2].partition(":")
    return match[1] + match[3], {
        "MLFLOW_TRACKING_USERNAME": unquote(username),
        "MLFLOW_TRACKING_PASSWORD": unquote(password),
    }


def redact_credentials(text: str, uri: str) -> str:
    """Replace each part of the user information and the query of `uri` in `text` with "***"."""
    location = uri.partition("://")[2]
    user_information = "" if location.startswith("/") else location.rpartition("@")[0]
    parts = re.split("[:@/?&=#;]", f"{user_information}?{location.partition('?')[2]}")
    secrets = {form for part in parts if part for form in (part, unquote(part))}
    for secret in sorted(secrets, key=len, reverse=True):
        pattern = re.escape(secret)
        if len(secret) < _MIN_SUBSTRING_LENGTH:
            pattern = rf"(?<!\w){pattern}(?!\w)"
        text = re.sub(pattern, "***", text)
    return text
