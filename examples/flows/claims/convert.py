from decimal import Decimal


def main(input):
    row, rates = input["row"], input["rates"]
    if row["currency"] not in rates:
        raise ValueError(f"there is no rate for {row['currency']}")
    return round(Decimal(row["amount"]) * Decimal(rates[row["currency"]]), 2)
