import unittest

from stockroom.commands import run
from stockroom.items import Item
from stockroom.store import Store

from tests.cases import each


def count(self, size):
    self.assertEqual(run(Store(Item(str(n), 1, 1) for n in range(size)), "count"), str(size))


@each(range(24), count)
class Reorder(unittest.TestCase):
    def test_items_at_their_minimum_are_listed(self):
        store = Store([Item("a", 1, 5, minimum=2), Item("b", 1, 5, minimum=2)])
        store.take("b", 3)
        self.assertEqual(run(store, "reorder"), "b")
