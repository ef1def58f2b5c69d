"""Reads a command line as GNU getopt_long does, and so as Slurm's commands do.

Python's own getopt and argparse both lack options whose value may be left out, as in `--exclusive[=user]`.
"""

from collections.abc import Iterator, Sequence

from treadle.model.errors import InputError


class UsageError(InputError):
    """The words do not follow the command's grammar."""


class Grammar:
    """A command's options, each written like 'N,nodes=' (needs a value), 'exclusive?' (may have one) or 'H,hold'.

    Further names, as in 'ntasks-per-node,tasks-per-node=', stand for the first long one.
    """

    def __init__(self, *options: str) -> None:
        self._known: dict[str, tuple[str, str]] = {}  # by any of its names: its own name, and '=', '?' or ''
        for option in options:
            names = option.rstrip("=?").split(",")
            own = next((name for name in names if len(name) > 1), names[0])
            self._known |= dict.fromkeys(names, (own, option[-1] if option[-1] in "=?" else ""))

    def parse(self, words: Sequence[str], *, permute: bool = False) -> tuple[list[tuple[str, str]], list[str]]:
        """The options in order, each with its value or '', and the other words.

        Options end at the first other word, unless `permute` lets them follow it.
        """
        options: list[tuple[str, str]] = []
        others: list[str] = []
        rest = iter(words)
        for word in rest:
            if word == "--":
                break
            if word.startswith("--"):
                options.append(self._long(word, rest))
            elif word.startswith("-") and word != "-":
                options += self._short(word, rest)
            else:
                others.append(word)
                if not permute:
                    break
        return options, [*others, *rest]

    def _long(self, word: str, rest: Iterator[str]) -> tuple[str, str]:
        given, equals, value = word[2:].partition("=")
        names = [given] if given in self._known else [name for name in self._known if name.startswith(given)]
        meant = {self._known[name] for name in names if len(name) > 1}
        if not meant:
            raise UsageError(f"unrecognized option '{word}'")
        if len(meant) > 1:
            choices = " ".join(f"'--{name}'" for name, _ in sorted(meant))
            raise UsageError(f"option '{word}' is ambiguous; possibilities: {choices}")
        ((name, takes),) = meant
        if equals and not takes:
            raise UsageError(f"option '--{name}' doesn't allow an argument")
        return name, _next(rest, f"option '--{name}' requires an argument") if takes == "=" and not equals else value

    def _short(self, word: str, rest: Iterator[str]) -> Iterator[tuple[str, str]]:
        for place, letter in enumerate(word[1:], 2):
            if letter not in self._known:
                raise UsageError(f"invalid option -- '{letter}'")
            name, takes = self._known[letter]
            if takes:
                needs_next = takes == "=" and not word[place:]
                yield name, _next(rest, f"option requires an argument -- '{letter}'") if needs_next else word[place:]
                return
            yield name, ""


def _next(rest: Iterator[str], fault: str) -> str:
    if (word := next(rest, None)) is None:
        raise UsageError(fault)
    return word
