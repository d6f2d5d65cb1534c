"""Settings as they are shown or stored. A URL's login and query may each be a credential."""

import re
from typing import Any

_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(https?://[^?#\n]*[?#]).*", re.IGNORECASE)  # A file's name may have spaces.


def redacted(value: Any) -> Any:
    """With `...` in place of the login and the query of every URL."""
    if isinstance(value, dict):
        return {key: redacted(each) for key, each in value.items()}
    if isinstance(value, list):
        return [redacted(each) for each in value]
    return _LOGIN.sub("...@", _QUERY.sub(r"\1...", value)) if isinstance(value, str) else value


def for_the_record(settings: dict[str, Any]) -> dict[str, Any]:
    """Redacted only where data is named. A URL in a chat template is part of what was trained."""
    data = settings["data"]
    sources = {key: redacted(data[key]) for key in ("train", "validation")}
    return settings | {"data": data | sources, "levanter": redacted(settings["levanter"])}


def lacks_its_query(url: str) -> bool:
    return url.lower().startswith(("http://", "https://")) and url.endswith("?...")
