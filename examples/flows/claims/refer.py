def main(input, workpiece):
    if workpiece:  # there is none under `flows test`
        workpiece.write_json("referral.json", {"why": input["why"]})
        workpiece.route("review")
