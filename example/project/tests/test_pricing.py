import unittest

from stockroom.pricing import discounted

from tests.cases import each


def whole_dollar(self, percent):
    self.assertEqual(discounted(100, percent), 100 - percent)


@each(range(0, 96, 3), whole_dollar)
class Pricing(unittest.TestCase):
    def test_half_a_cent_rounds_up(self):
        self.assertEqual(discounted(105, 10), 95)
