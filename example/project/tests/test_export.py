import unittest

from stockroom.export import to_csv
from stockroom.items import Item

from tests.cases import each


def first_row(self, cents):
    self.assertEqual(to_csv([Item("a", cents, 1), Item("b", 0, 1)]).splitlines()[1], f"a,{cents / 100:.2f},1")


@each(range(0, 960, 30), first_row)
class Export(unittest.TestCase):
    def test_last_row_is_kept(self):
        self.assertIn("b,2.00,1", to_csv([Item("a", 100, 1), Item("b", 200, 1)]))
