def main(input, workpiece):
    workpiece.write_json("referral.json", {"why": input["why"]})
    workpiece.route("review")
