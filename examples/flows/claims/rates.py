def main():
    """Sample rates, in euros. A real script would ask for `http`, and its job would `allow` the bank's host."""
    return {"EUR": "1", "GBP": "1.20", "USD": "0.90"}
