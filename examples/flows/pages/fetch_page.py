def main(input):
    return f"fetched {input['page']}"
