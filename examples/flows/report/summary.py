def main(input):
    if input["fail"]:
        raise RuntimeError("no pages")
    return "the summary"
