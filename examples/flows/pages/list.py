import time


def main(emit):
    for page in "abc":
        emit("page", page)
        time.sleep(0.5)
    return "listed 3"
