import random

import pytest

from abkit.experiment.text import decode


@pytest.mark.parametrize(
    "text",
    ["", "a", "é", "я", "€", "日", "😀", "{}", "BM25 is slow: é", "MZ", "+AGE-", "a\x1a", '<meta charset="cp1251">é'],
)
def test_short_utf8_reads_as_utf8(text):
    assert decode(text.encode()) == text


@pytest.mark.parametrize("alphabet", ["ab ,\n1é€я日😀ş\xa0", 'ab, \n1{}"\x1b\x1a\x7f'])
def test_random_utf8_reads_as_utf8(alphabet):
    chance = random.Random(0)
    texts = ["".join(chance.choices(alphabet, k=length)) for length in (1, 2, 3, 4, 8, 30, 300) for _ in range(40)]
    assert [text for text in texts if decode(text.encode()) != text] == []


def test_one_letter_at_the_end_of_a_long_file_is_read():
    text = '{"cost": 1}\n' * 50_000 + "é"
    assert decode(text.encode()) == text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1251"])
def test_other_encodings_are_read(encoding):
    text = "verify: pytest tests\nЭкспорт теряет последнюю строку.\n"
    assert decode(text.encode(encoding)) == text
