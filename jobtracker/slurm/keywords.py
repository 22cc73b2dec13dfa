"""The words of `scontrol` and `sacctmgr`, which may be cut short and are in any case."""


def keyword_among(typed: str, keywords: str) -> str | None:
    """The first that fits, in lower case. The capitals that a keyword begins with are the least to type of it."""
    for keyword in keywords.split():
        least = next((place for place, letter in enumerate(keyword) if letter.islower()), len(keyword))
        if len(typed) >= least and keyword.lower().startswith(typed.lower()):
            return keyword.lower()
    return None
