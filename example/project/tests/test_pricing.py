from stockroom import pricing

from tests.cases import suite

discounted = suite(pricing.discounted, 105, 95)
with_tax = suite(pricing.with_tax, 100, 120)
deposit = suite(pricing.deposit, 101, 51)
refund = suite(pricing.refund, 150, 0)
shipping = suite(pricing.shipping, 5000, 0)
points = suite(pricing.points, 10000, 200)
card_fee = suite(pricing.card_fee, 90000, 300)
cash_total = suite(pricing.cash_total, 103, 105)
