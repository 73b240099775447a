from tests.intake.test_tables import as_workbook


def split(**config):
    return {"slug": "lib-worker:split_rows", "config": config}


def rows(site):
    return {name: site.read(f"L1/output/{name}/row.json") for name in site.bin("L1/output")}


def errors(site):
    return {name: site.read(f"L1/failed/{name}/error.json")["message"] for name in site.bin("L1/failed")}


def test_children_are_numbered_and_a_bad_table_fails_alone(site):
    site.line(split(columns=["amount"]))
    site.drop("a.csv", "Zahlungen März\r\n\r\nAMOUNT;ref\r\n12,50;007\r\n;\r\n12,50;007\r\n".encode("cp1252"))
    site.drop("b.xlsx", as_workbook({"S": [["Title"], ["Amount", "ref"], ["12,50", "007"]]}))
    site.drop("c.jsonl", '{"amount": "12,50", "ref": "007"}\n')
    site.drop("cut.csv", "amount,ref\n1,a\n2")
    site.drop("letter.pdf", "%PDF")
    site.drop("none.csv", "amount,ref\n")
    site.run()
    assert rows(site) == {name: {"amount": "12,50", "ref": "007"} for name in ("a-1", "a-2", "b-1", "c-1")}
    assert site.read("L1/output/a-2/pointer.json")["source"] == {"file": "a.csv", "row": 6}
    assert list(errors(site)) == ["cut", "letter"]
    assert "cut.csv: row 3" in errors(site)["cut"]
    assert "Its files: letter.pdf" in errors(site)["letter"]
    assert site.bin("L1/dismissed") == ["none"]
    site.audit()


def test_a_file_delivered_again_yields_only_its_new_rows(site):
    site.line(split(id_column="id"))
    site.drop("1.csv", "id,amount\nA,1\nB/2,2\n")
    site.run()
    site.drop("2.csv", "Amount;ID;note\n1;A;\n3;C;\n2;B/2;\n3;C;\n")
    site.drop("3.xlsx", as_workbook({"S": [["id", "amount"], ["A", 1], ["C", 3]]}))
    site.run()
    assert list(rows(site)) == ["A", "B_2", "C"]
    assert site.bin("L1/dismissed") == ["3"]
    assert errors(site) == {}
    site.audit()


def test_a_missing_or_changed_id_fails_the_whole_file_and_holds_no_id(site):
    site.line(split(id_column="id"))
    site.drop("1.csv", "id,amount\nA,1\n")
    site.drop("2.csv", "id,amount\nB,2\nA,9\n")
    site.drop("3.csv", "id,amount\nC,3\n ,4\n")
    site.drop("4.csv", "id,amount\nD,4\nD,5\n")
    site.run()
    assert list(rows(site)) == ["A"]
    assert "row 3 has the id 'A', which came in 1 with other content" in errors(site)["2"]
    assert "row 3 has no id" in errors(site)["3"]
    assert "row 3 has the id 'D' of row 2" in errors(site)["4"]
    site.drop("5.csv", "id,amount\nB,7\nC,3\nD,5\n")
    site.run()
    assert list(rows(site)) == ["A", "B", "C", "D"]
    site.audit()


def test_overlapping_files_side_by_side_give_each_row_once(site):
    site.steps("""
        @define_step(slug="refuse")
        def refuse(workpiece):
            time.sleep(0.2)
            if workpiece.id == "0":
                raise Fail("refused")
    """)
    site.line(split(id_column="id"), "refuse", concurrency=4)
    site.drop("0.csv", "id,n\n" + "".join(f"R{n},x\n" for n in range(25)))
    for file in range(1, 4):
        site.drop(f"{file}.csv", "id,n\n" + "".join(f"R{n},x\n" for n in range(file * 10)))
    site.run()
    assert list(rows(site)) == sorted(f"R{n}" for n in range(30))
    site.audit()


def test_the_example_line_splits_a_payment_run(site):
    site.copy_examples()
    site.fob("lines", "run", "RW", "--strict")
    assert site.bin("RW2/output") == ["P-001", "P-002", "P-003", "P-004"]
    assert site.read("RW2/output/P-001/payment.json") == {"payee": "Müller GmbH", "account": "00123", "cents": 125050}
