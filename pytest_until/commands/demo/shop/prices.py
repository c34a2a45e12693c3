def total(prices: list[int]) -> int:
    return sum(prices)


def discounted(cents: int, percent: int) -> int:
    return cents - percent
