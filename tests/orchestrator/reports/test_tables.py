import csv

from orchestrator.reports import tables


def test_a_table_keeps_text_as_text():
    row = {"settings": {"data": "=1|<b>_%"}, "finished": 2, "scores": {"miou": {"mean": 50, "deviation": 1.25}}}
    row |= {"select": None, "rank": None, "trials": []}
    table = {"settings": ["data"], "metrics": ["miou"], "split": "val", "ranked_by": None, "rows": [row]}
    table["reported"] = {"ltg_voc": {"miou": 78.5}}

    assert list(csv.reader(tables.as_csv(table).splitlines()))[1] == ["'=1|<b>_%", "2", "50.0000", "1.2500"]
    assert r"| =1\|\<b\>\_% | 2 | 50.0 ± 1.2 |" in tables.markdown(table)
    assert r"\_\% & 2 & 50.0 $\pm$ 1.2 \\" in tables.latex(table)
    assert tables.cells(table)[-1] == ["ltg_voc, as reported", "", "78.5"]


def test_latex_is_booktabs_with_the_best_of_our_own_rows_in_bold():
    def row(name, miou, mse):
        scores = {"miou": {"mean": miou, "deviation": None}, "mse": {"mean": mse, "deviation": None}}
        return {
            "settings": {"local_crop": name},
            "finished": 1,
            "scores": scores,
            "select": None,
            "rank": None,
            "trials": [],
        }

    table = {"settings": ["local_crop"], "metrics": ["miou", "mse"], "split": "val", "ranked_by": None}
    table |= {
        "rows": [row("32", 61.04, 0.02), row("64", 9, 0.01), row("96", 61, 0.03)],
        "reported": {"ltg": {"miou": 78.5}},
    }

    assert tables.latex(table).splitlines()[2:-1] == [
        r"\toprule",
        r"Local crop & Runs & mIoU & MSE \\",
        r"\midrule",
        r"32 & 1 & \textbf{61.0} & 0.0200 \\",
        r"64 & 1 & 9.0 & \textbf{0.0100} \\",
        r"96 & 1 & \textbf{61.0} & 0.0300 \\",
        r"\midrule",
        r"ltg, as reported &  & 78.5 & - \\",
        r"\bottomrule",
    ]
