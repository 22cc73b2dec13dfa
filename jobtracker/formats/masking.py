"""Hide what looks like a secret, by its name or by its shape, in values that are shown to people.

It is a guess, against a glance at a screen or a paste into a chat. No pattern may take more than linear time, since the
texts are users' own.
"""

import re
from functools import lru_cache
from typing import Any

HIDDEN = "***"

_SECRET_WORDS = ("token", "secret", "password", "passwd", "passphrase", "apikey", "credential", "credentials")
# These are too short or too common to count unless they are a name's whole last word.
_SECRET_LAST_WORDS = frozenset("pass pwd pw pat auth authorization cookie sig signature webhook".split())
_KINDS_OF_KEY = frozenset("api access secret private license encryption signing master account app auth".split())
# Words that make the `token` or `key` after them an ordinary value.
_ORDINARY_KINDS = frozenset(
    "max min num per bos eos eot pad unk sep cls mask stop start end special image "
    "public sort primary partition cache topology label input output text".split()
)
# Last words that make a name about a secret, and not the secret itself.
_ABOUT_A_SECRET = frozenset(
    "file path dir name ref env id ids type count len length limit size budget url endpoint ttl expiry stdin "
    "dropout prob rate weight level".split()
)
# Words that make it a switch, as in `--no-password` or `USE_AUTH`.
_SWITCHES = frozenset("no use ask skip with without enable disable automount".split())
_ORDINARY_VALUE = re.compile(r"(?i:true|false|yes|no|on|off|none|null|[01]|)|\$\w+|\$\{\w+\}|\$\(.*|[{\[]", re.S)
_PATH = re.compile(r"[~.]{0,2}(?:/[\w.-]+)+/?")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

_SHAPES = re.compile(
    r"""(?<![\w-])(?:
        (?:hf_|gh[pousr]_|npm_|gsk_|r8_)[A-Za-z0-9]{16,}
        | (?:github_pat_|glpat-|xox[abeprs]-|[sr]k_(?:live|test)_|pypi-AgE|dckr_pat_|nvapi-|AIza|ya29\.|hvs\.)[\w-]{10,}
        | sk-(?=[\w-]{0,40}[A-Z0-9])[\w-]{20,}
        | A[KS]IA[A-Z0-9]{16,}
        | eyJ[\w-]{4,}+\.[\w-]{4,}+\.[\w-]*
    ) | -----BEGIN[A-Z\ ]{1,20}PRIVATE\ KEY(?s:.*?)(?:-----END[A-Z\ ]*-----|\Z)""",
    re.X,
)
# In each, group 1 stays and the rest of the match is hidden.
_AFTER_A_SIGN = (
    re.compile(r"(://[^\s/:@]*+:)[^\s/]+(?=@)"),
    re.compile(r"(\b(?:Bearer|Authorization: ?(?:Basic|[Tt]oken)) +)[\w.~+/=-]{6,}"),
    re.compile(r"((?<!\S)(?:-u|--user)[ =]['\"]?[^\s:]++:)(?![\d/]+(?:\s|$))[^\s'\"]+"),
    re.compile(r"(hooks\.slack\.com/services/|discord\.com/api/webhooks/)[\w/-]+"),
)
# `NAME=`, `NAME: `, `"NAME": ` or `--NAME `.
_NAMED = re.compile(r"""(?<![\w.-])(?:([\w.-]++)\\?["']?[ \t]*+(?:=|:(?!//))[ \t]*|(--[\w-]++)[ \t]+(?![\s-]))""")
_VALUE = re.compile(r"""\\?"((?:[^"\\]|\\[^"])*)|'([^']*)|((?:Bearer |Basic |[Tt]oken )?[^\s;&'"]*)""")


def masked(value: Any) -> Any:
    """A JSON value, with the secrets in it replaced."""
    if isinstance(value, str):
        return _masked_text(value)
    if isinstance(value, list):
        return [_masked_argument(before, item) for before, item in zip([None, *value], value, strict=False)]
    if not isinstance(value, dict):
        return value
    # A container's variable or a probe's header has its name beside its value.
    names = {"value": value["name"]} if isinstance(value.get("name"), str) else {}
    return {key: _masked_entry(names.get(key) or key, item) for key, item in value.items()}


def _masked_entry(name: str, value: Any) -> Any:
    # It only names the Kubernetes Secret that holds each variable.
    if name == "secret_env":
        return value
    return HIDDEN if isinstance(value, str | int | float) and _is_secret(name, str(value)) else masked(value)


def _masked_argument(before: Any, value: Any) -> Any:
    if not isinstance(value, str):
        return masked(value)
    if isinstance(before, str) and re.fullmatch(r"--?[\w-]+", before) and not value.startswith("-"):
        if _is_secret(before, value):
            return HIDDEN
        if before in ("-u", "--user"):
            return _masked_text(f"{before} {value}").removeprefix(f"{before} ")
    # A flag's value is the rest of its word, even with spaces in it.
    name, _, rest = value.partition("=")
    return f"{name}={HIDDEN}" if re.fullmatch(r"--[\w-]+", name) and _is_secret(name, rest) else _masked_text(value)


def _masked_text(text: str) -> str:
    text = _SHAPES.sub(HIDDEN, text)
    for pattern in _AFTER_A_SIGN:
        text = pattern.sub(rf"\1{HIDDEN}", text)
    parts: list[str] = []
    done = 0
    for named in _NAMED.finditer(text):
        name = named[1] or named[2]
        if named.start() >= done and _names_a_secret(name) and (value := _VALUE.match(text, named.end())):
            start, end = value.span(value.lastindex or 0)
            parts += text[done:start], HIDDEN if _is_secret(name, text[start:end]) else text[start:end]
            done = end
    return "".join([*parts, text[done:]])


def _is_secret(name: str, value: str) -> bool:
    if not _names_a_secret(name) or _ORDINARY_VALUE.fullmatch(value):
        return False
    return not (name.lower().endswith(("key", "credentials")) and "." in value and _PATH.fullmatch(value))


@lru_cache(maxsize=1024)
def _names_a_secret(name: str) -> bool:
    words = [word.lower() for word in _WORD.findall(name[-200:])]
    if not words or words[-1] in _ABOUT_A_SECRET or (words[0] in _SWITCHES and words[-1] != "token"):
        return False
    for kind, word in zip(["", *words], words, strict=False):
        if word.endswith(_SECRET_WORDS) and kind not in _ORDINARY_KINDS:
            return True
        if word == "key" and kind in _KINDS_OF_KEY:
            return True
    kind = words[-2] if len(words) > 1 else ""
    if words[-1] == "key":
        return bool(kind) and kind not in _ORDINARY_KINDS
    return words[-1] in _SECRET_LAST_WORDS and name not in ("PWD", "pass")
