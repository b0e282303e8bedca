"""Takes keys and passwords out of text that is bound for a log or an error."""

import re

KEY_PREFIX = "lt_"

# Each keeps its first group, and loses the rest of its match.
_SECRETS = (
    re.compile(f"((?<![a-z]){KEY_PREFIX})[0-9a-f]{{24,}}"),
    re.compile("(whsec_)[A-Za-z0-9+/=]{24,}"),
    re.compile(r"(://[^\s:/@]{0,256}:)\S{1,1024}(?=@)"),
    re.compile(r"((?:password|signature|security-token)=)[^\s&'\"]+", re.IGNORECASE),
    # A password with a bare @ in it ends up in the host that a driver complains of.
    re.compile(r"(host ['\"])[^\s'\"]{1,1024}(?=@)"),
)


def redacted(text: str) -> str:
    for secret in _SECRETS:
        text = secret.sub(r"\1***", text)
    return text
