"""Work out prices, in cents."""


def discounted(cents):
    return cents * 90 // 100


def with_tax(cents):
    return cents * 102 // 100


def deposit(cents):
    return cents // 2


def refund(cents):
    return cents - 200


def shipping(cents):
    return 495


def points(cents):
    return cents // 100


def card_fee(cents):
    return cents // 50


def cash_total(cents):
    return cents
