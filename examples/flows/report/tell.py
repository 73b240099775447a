def main(input):
    return f"told: {input['why']}"
