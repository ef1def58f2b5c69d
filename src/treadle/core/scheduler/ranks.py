"""Sets of nodes by rank, in machine words. One long integer would be copied whole at every change."""

from typing import Final

WORD_BITS: Final = 60  # compiled integers are slow past 62 bits


class Ranks:
    def __init__(self, mask: int = 0) -> None:
        self._words = [mask >> low & (1 << WORD_BITS) - 1 for low in range(0, mask.bit_length(), WORD_BITS)]

    def has(self, rank: int) -> bool:
        index = rank // WORD_BITS
        return index < len(self._words) and self._words[index] >> rank % WORD_BITS & 1 == 1

    def toggle(self, rank: int) -> None:
        index = rank // WORD_BITS
        if index >= len(self._words):
            self._words += [0] * (index + 1 - len(self._words))
        self._words[index] ^= 1 << rank % WORD_BITS

    def next_shared(self, other: "Ranks", least: int) -> int:
        """The lowest rank from `least` on that is in both, or -1."""
        ours, theirs, skipped = self._words, other._words, least % WORD_BITS
        for index in range(least // WORD_BITS, min(len(ours), len(theirs))):
            word = (ours[index] & theirs[index]) >> skipped
            if word:
                return index * WORD_BITS + skipped + (word ^ word - 1).bit_length() - 1
            skipped = 0
        return -1
