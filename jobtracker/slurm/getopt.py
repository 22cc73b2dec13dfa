"""GNU's getopt_long, with its messages. Python's lacks values that are optional, and a table of both kinds of name."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from jobtracker.slurm.errors import SlurmError

# An optional value must be attached, as in `--nice=5` or `-k1`.
NONE, REQUIRED, OPTIONAL = "none", "required", "optional"


class Option(NamedTuple):
    name: str
    short: str = ""
    value: str = NONE
    # Other long names. An abbreviation that fits only names of one option is not ambiguous.
    aliases: tuple[str, ...] = ()


class Parsed(NamedTuple):
    # In the order given, by `Option.name`.
    options: list[tuple[str, str | None]]
    arguments: list[str]


class Grammar:
    """`hint` is the line that the command prints after a mistake, and `code` what it then exits with."""

    def __init__(self, command: str, options: Iterable[Option], *, hint: str | None = None, code: int = 1) -> None:
        self.command, self.options, self._code = command, tuple(options), code
        self._hint = f'Try "{command} --help" for more information' if hint is None else hint
        self._long = {name: option for option in self.options for name in (option.name, *option.aliases)}
        self._short = {letter: option for option in self.options for letter in option.short}

    def parse(self, words: Sequence[str], *, stop_at_argument: bool = False) -> Parsed:
        """Options may follow arguments, unless the first argument begins another command line."""
        parsed, rest = Parsed([], []), iter(words)
        for word in rest:
            if word == "--":
                parsed.arguments.extend(rest)
            elif word.startswith("--"):
                parsed.options.append(self._long_option(word, rest))
            elif word.startswith("-") and word != "-":
                parsed.options.extend(self._short_options(word, rest))
            else:
                parsed.arguments.extend((word, *rest) if stop_at_argument else (word,))
        return parsed

    def _long_option(self, word: str, rest: Iterator[str]) -> tuple[str, str | None]:
        typed, has_value, value = word[2:].partition("=")
        names = [typed] if typed in self._long else [name for name in self._long if name.startswith(typed)]
        if not names:
            raise self._mistake(f"unrecognized option '{word}'")
        if len({self._long[name] for name in names}) > 1:
            possibilities = " ".join(f"'--{name}'" for name in names)
            raise self._mistake(f"option '{word}' is ambiguous; possibilities: {possibilities}")
        option = self._long[names[0]]
        if has_value and option.value == NONE:
            raise self._mistake(f"option '--{names[0]}' doesn't allow an argument")
        if has_value or option.value != REQUIRED:
            return option.name, value if has_value else None
        if (following := next(rest, None)) is None:
            raise self._mistake(f"option '--{names[0]}' requires an argument")
        return option.name, following

    def _short_options(self, word: str, rest: Iterator[str]) -> Iterator[tuple[str, str | None]]:
        for place, letter in enumerate(word[1:], 2):
            if (option := self._short.get(letter)) is None:
                raise self._mistake(f"invalid option -- '{letter}'")
            if option.value == NONE:
                yield option.name, None
                continue
            value = word[place:] or (next(rest, None) if option.value == REQUIRED else None)
            if value is None and option.value == REQUIRED:
                raise self._mistake(f"option requires an argument -- '{letter}'")
            yield option.name, value
            return

    def _mistake(self, text: str) -> SlurmError:
        return SlurmError(*filter(None, (f"{self.command}: {text}", self._hint)), code=self._code)
