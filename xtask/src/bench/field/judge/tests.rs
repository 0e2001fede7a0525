use super::*;
use crate::bench::field::rows::ROWS;

/// A report that is right for the row `sessions`.
fn right() -> Value {
    json!({
        "verdict": "growing",
        "findings": [{"cause": "heap", "bytes_per_second": 1200, "groups": ["g"], "sites": ["a"]}],
        "census": {"groups": [{"key": "g", "type": "Session", "held_by": ["g_table"]}]},
        "frames": [{"function": "Table::open(long)"}, {"function": "render"}],
        "heap": {"sites": [
            {"id": "a", "stack": [0], "verdict": "growing", "bytes_per_second": 900},
            {"id": "b", "stack": [1], "verdict": "turnover"},
        ]},
    })
}

fn judge(row: &str, report: &Value) -> String {
    let case = Case {
        row: ROWS.iter().find(|it| it.name == row).unwrap(),
        report,
        truth: &json!({"site": "Table::open", "type": "Session", "holder": "g_table"}),
        bytes_per_second: 1000.0,
        allocations_per_second: f64::NAN,
        measured_cost: 0.024,
    };
    case.check().map_or_else(|fault| fault.to_string(), |()| "right".to_owned())
}

#[test]
fn each_flaw_keeps_a_leak_from_being_found() {
    assert_eq!(judge("sessions", &right()), "right");
    for (member, value, fault) in [
        ("/verdict", json!("undecided"), "the target is not growing"),
        ("/findings", json!([]), "no finding"),
        ("/findings", json!([{}, {}]), "2 findings"),
        ("/findings/0/bytes_per_second", json!(1310), "1.31 of the true rate"),
        ("/findings/0/bytes_per_second", json!(null), "NaN of the true rate"),
        ("/findings/0/sites", json!([]), "the finding has no site"),
        ("/findings/0/sites", json!(["b", "a"]), "the first site is [render]"),
        ("/heap/sites/0/verdict", json!("undecided"), "the site is undecided"),
        ("/heap/sites/1/verdict", json!("growing"), "an innocent site is growing"),
        ("/census/groups/0/type", json!(null), "the type Session is not named"),
        ("/census/groups/0/held_by", json!([]), "the holder g_table is not named"),
    ] {
        let mut report = right();
        *report.pointer_mut(member).unwrap() = value;
        assert_eq!(judge("sessions", &report), fault);
    }
}

#[test]
fn without_findings_each_growing_site_is_one() {
    let mut report = right();
    report.as_object_mut().unwrap().remove("findings");
    assert_eq!(judge("sessions", &report), "the type Session is not named");
    report["heap"]["sites"][1]["verdict"] = json!("growing");
    assert_eq!(judge("sessions", &report), "2 findings");
}

#[test]
fn a_healthy_program_must_not_be_growing() {
    let verdict = |row, verdict| judge(row, &json!({"verdict": verdict}));
    assert_eq!(verdict("redis-healthy", "undecided"), "right");
    assert_eq!(verdict("redis-healthy", "growing"), "growing");
    assert_eq!(verdict("gateway-healthy", "undecided"), "the verdict is undecided");
    assert_eq!(verdict("gateway-healthy", "clear"), "right");
}

#[test]
fn a_cost_must_be_within_the_budget_and_stated() {
    let cost = |overhead, budget| {
        judge("forker", &json!({"heap": {"cost": {"overhead": overhead, "budget": budget}}}))
    };
    assert_eq!(cost(0.02, 0.03), "right");
    assert_eq!(cost(0.01, 0.03), "the stated cost is not the measured one");
    assert_eq!(cost(0.02, 0.01), "over the budget");
}
