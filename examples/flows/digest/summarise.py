def main(input):
    if failed := sum("error" in page for page in input["pages"]):
        raise RuntimeError(f"{failed} pages failed")
    return ", ".join(page["output"] for page in input["pages"])
