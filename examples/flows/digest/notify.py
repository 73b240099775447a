def main(input, log):
    log("the digest failed:", input["why"])
