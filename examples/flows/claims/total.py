from decimal import Decimal


def main(input, workpiece):
    for row in input["rows"]:
        if "error" in row:
            raise ValueError(f"{row['item']['what']}: {row['error']}")
    total = sum(Decimal(row["output"]) for row in input["rows"])
    if total > input["limit"]:
        raise ValueError(f"{total} is above the limit of {input['limit']}")
    if workpiece:  # there is none under `flows test`
        workpiece.write_json("total.json", {"euros": total})
    return total
