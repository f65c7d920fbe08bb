import unittest

from stockroom import receipt
from stockroom.items import Item

from tests.cases import each


def line(self, cents):
    self.assertEqual(receipt.line(Item("a", cents, 1)), f"a: {cents / 100:.2f}")


@each(range(0, 960, 40), line)
class Receipt(unittest.TestCase):
    def test_total(self):
        self.assertEqual(receipt.total([Item("a", 5, 1), Item("b", 100, 1)]), "Total: 1.05")
