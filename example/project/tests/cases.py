"""Make the tests of one function, as a parameterized suite would."""

import unittest


def suite(function, given, expected):
    def test_example(self):
        self.assertEqual(function(given), expected)

    def accepts(number):
        return lambda self: self.assertIsInstance(function(number), type(expected))

    tests = {f"test_accepts_{number:03}": accepts(number) for number in range(0, 240, 6)}
    return type(function.__name__, (unittest.TestCase,), tests | {"test_example": test_example})
