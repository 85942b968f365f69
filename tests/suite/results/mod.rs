//! How results reach a reader: on the terminal, in exports and in reports.

mod figures;

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, StringArray};
use trustbell::formats::Metadata;
use trustbell::formats::table::{self, Table};

use crate::support::{Project, STUDY, assert_contains, counts, edited};

const LOGS: &str = "\
episode,obs_0,action_0,reward,next_obs_0,terminal,truncated
0,0.0,0.1,1.0,0.5,0,0
0,0.5,0.2,2.0,0.7,1,0
1,0.1,0.3,3.0,0.6,0,0
1,0.6,0.4,4.0,0.8,1,0
";

const IMPORT: &str = "\
vars: {file: logs.csv}
stages:
  logs: {load_dataset: {path: $file}}
";

fn importing() -> Project {
    let project = Project::new(IMPORT);
    project.write("logs.csv", LOGS);
    project
}

/// A project whose stage `mine` gives a table of these columns.
fn with_table(columns: Vec<(&str, ArrayRef)>) -> Project {
    let project = Project::new(
        r#"stages:
  mine:
    command: {run: [cp, given.parquet, "{out}/t.parquet"], files: [given.parquet], outputs: {t.parquet: table}}"#,
    );
    let file = fs::File::create(project.path("given.parquet")).unwrap();
    table::write(columns, &Metadata::new(), file).unwrap();
    project.run("");
    project
}

/// A column of a printed table, whose cells have no spaces.
fn printed_column<'a>(table: &'a str, name: &str) -> Vec<&'a str> {
    let mut lines = table
        .lines()
        .take_while(|line| !line.is_empty())
        .map(str::split_whitespace);
    let index = lines.next().unwrap().position(|own| own == name).unwrap();
    lines.map(|mut cells| cells.nth(index).unwrap()).collect()
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        let Some((_, after)) = rest.split_once(part) else {
            panic!("`{part}` is out of order in:\n{text}");
        };
        rest = after;
    }
}

#[test]
fn export_never_overwrites_what_the_study_reads_under_any_name() {
    let project = importing();
    project.write("other.csv", LOGS.replace("4.0", "5.0"));
    project.write("base.csv", "vars: {}");
    project.edit("vars:", "include: base.csv\nvars:");
    project.run("");
    project.run("--set file=other.csv");
    symlink("logs.csv", project.path("soft.csv")).unwrap();
    symlink(".", project.path("here")).unwrap();
    fs::hard_link(project.path("logs.csv"), project.path("hard.csv")).unwrap();
    let manifest = project.read("study.yaml");
    for output in [
        "logs.csv",
        "./cache/../logs.csv",
        "here/logs.csv",
        "soft.csv",
        "hard.csv",
        "base.csv",
        "study.yaml --file transitions.parquet",
        "other.csv --set file=other.csv",
        "logs.csv --set file=other.csv",
    ] {
        let message = project.expect(2, &format!("export study.yaml logs -o {output}"));
        assert_contains(&message, &["would overwrite", "another name"]);
    }
    assert_eq!(project.read("logs.csv"), LOGS);
    assert_eq!(project.read("study.yaml"), manifest);
    // An earlier export is no input.
    project.expect(0, "export study.yaml logs -o copy.csv");
    project.expect(0, "export study.yaml logs -o copy.csv");
}

#[test]
fn export_knows_a_file_by_its_ending() {
    let project = Project::new(STUDY);
    let one = "--where noise=0 --where algorithm=fqe --where seed=1";
    project.run(&format!("q {one}"));
    project.expect(0, &format!("export study.yaml q -o q.safetensors {one}"));
    let stored = project.viewed("q/noise=0/algorithm=fqe/seed=1/estimator.safetensors");
    assert_eq!(
        fs::read(project.path("q.safetensors")).unwrap(),
        fs::read(stored).unwrap()
    );
    assert_contains(
        &project.expect(2, "export study.yaml policy -o policy.safetensors"),
        &["would overwrite policy.safetensors"],
    );
}

#[test]
fn text_from_a_table_neither_runs_in_a_spreadsheet_nor_steers_the_terminal() {
    let texts = ["\x1b]0;title\x07\x1b[2J", "a\rb\nc", "\u{9b}31m\u{202e}"];
    let project = with_table(vec![
        ("=2+2", Arc::new(Float64Array::from(vec![-1.0, 2.0, 3.0]))),
        ("@\x1b[1m", Arc::new(StringArray::from(texts.to_vec()))),
    ]);
    project.expect(0, "export study.yaml mine -o t.csv");
    assert!(project.read("t.csv").starts_with("'=2+2,'@\x1b[1m\n-1.0,"));

    let shown = project.expect(0, "show study.yaml mine");
    assert_eq!(shown.lines().count(), 4);
    assert_contains(
        &shown,
        &[
            r"\u001b]0;title\u0007",
            r"a\u000db\u000ac",
            r"\u009b31m\u202e",
        ],
    );

    project.edit("[cp,", r#"[cp, "--\e[2J\x9b","#);
    let failure = project.expect(1, "run study.yaml");
    let status = project.expect(0, "status study.yaml");
    project.edit("run:", r#""\e[2J": 1, run:"#);
    let refusal = project.expect(2, "check study.yaml");
    for text in [shown, failure, status, refusal] {
        assert!(
            !text.contains(|it: char| it.is_control() && it != '\n'),
            "{text:?}"
        );
    }
}

#[test]
fn a_table_without_rows_exports_with_its_columns() {
    let project = with_table(vec![("x", Arc::new(Float64Array::from(Vec::<f64>::new())))]);
    project.expect(0, "export study.yaml mine -o t.csv");
    assert_eq!(project.read("t.csv"), "x\n");
    project.expect(0, "export study.yaml mine -o t.parquet");
    assert_eq!(
        Table::open(&project.path("t.parquet"))
            .unwrap()
            .numbers("x")
            .unwrap(),
        [0.0; 0]
    );
}

#[test]
fn text_axes_keep_the_manifests_order_even_where_they_are_pooled() {
    let sizes = "size: [{name: 8k, steps: 8}, {name: 4k, steps: 4}, {name: 12k, steps: 12}]";
    let mut study = edited(STUDY, "algorithm: [brm, fqe]", sizes);
    for (from, to) in [
        ("$algorithm", "fqe"),
        ("steps: 20", "steps: $size.steps"),
        ("seed: [0, 1]", "seed: [10, 2]"),
        ("over: [algorithm, seed]", "over: [size, seed]"),
    ] {
        study = edited(&study, from, to);
    }
    study += "  best:
    select:
      scores: {stage: scores, where: {noise: 0.3}}
      reference: {stage: scores, where: {noise: 0.3, size: 12k, seed: 2}}
      over: [size, seed]
  page:
    report:
      figures: {bars: {from: best, draw: bars, x: size, y: score, over: seed}}
      tables:
        pooled: {from: best, value: score, rows: size, columns: seed}
        ranks: {from: best, value: rank, rows: [size, seed]}
        thinned: {from: scores, value: mean_q, rows: noise, columns: size, over: seed}
exclude: {noise: 0, size: 8k}";
    let project = Project::new(&study);
    project.run("");
    // A ranking stays in the order of its ranks.
    let ranking = project.call("show study.yaml best --brief").stdout;
    assert_eq!(
        printed_column(&ranking, "rank"),
        ["1", "2", "3", "4", "5", "6"]
    );
    let printed = project.call("run study.yaml best").stdout;
    assert_in_order(&printed, &["best\n", "\nbest (verdict)\n"]);

    let read = |file: &str| project.read(&format!("cache/views/study/page/{file}"));
    assert_in_order(&read("bars.svg"), &[">8k<", ">4k<", ">12k<"]);
    assert_in_order(&read("pooled.tex"), &["\n8k &", "\n4k &", "\n12k &"]);
    assert_in_order(
        &read("ranks.tex"),
        &["& 1 \\", "& 2 \\", "& 3 \\", "& 4 \\", "& 5 \\", "& 6 \\"],
    );
    assert_contains(&read("thinned.tex"), &["noise & 8k & 4k & 12k"]);

    project.edit(
        "{name: 8k, steps: 8}, {name: 4k, steps: 4}",
        "{name: 4k, steps: 4}, {name: 8k, steps: 8}",
    );
    assert_eq!(project.run(""), "page:1");
    assert_in_order(&read("bars.svg"), &[">4k<", ">8k<", ">12k<"]);
}

#[test]
fn pooled_policies_are_printed_and_exported_in_the_manifests_order() {
    let project = Project::new(
        r#"axes: {age: [8k, 4k, 12k]}
stages:
  behaviour: {load_policy: {path: policy.safetensors}}
  data: {collect: {policy: behaviour, noise: 0.3, transitions: 200}}
  policy: {load_policy: {path: "${age}.safetensors"}}
  q: {train: {algorithm: fqe, policy: policy, dataset: data, steps: 2, hidden: [4]}}
  values: {estimate: {policy: policy, estimator: q, dataset: data, over: age}}"#,
    );
    for (seed, age) in (1..).zip(["4k", "8k", "12k"]) {
        project.write_policy(&format!("{age}.safetensors"), "Hopper-v4", seed);
    }
    let printed = project.call("run study.yaml").stdout;
    let mut ages = printed_column(printed.strip_prefix("values\n").unwrap(), "age");
    ages.dedup();
    assert_eq!(ages, ["8k", "4k", "12k"]);
    project.expect(0, "export study.yaml values -o values.csv");
    assert_in_order(&project.read("values.csv"), &["\n8k,", "\n4k,", "\n12k,"]);
}

#[test]
fn the_terminal_prints_the_interval_that_counts_datasets() {
    let study = edited(
        STUDY,
        "over: [algorithm, seed]",
        "over: [noise, algorithm, seed]",
    );
    let project = Project::new(&edited(&study, "[0, 0.3]", "[0, 0.1, 0.3]"));
    let printed = project.call("run study.yaml table").stdout;
    let table = printed.strip_prefix("table\n").unwrap();
    assert!(!table.contains(" ci_low"));
    for name in ["dataset_ci_low", "dataset_ci_high"] {
        let text = printed_column(table, name)[0];
        let stored = project.column("table/correlations.parquet", name)[0];
        assert!((text.parse::<f64>().unwrap() - stored).abs() < 1e-3);
    }
}

#[test]
fn an_imports_remarks_reach_all_that_is_made_from_it() {
    const REMARK: &str = "2 episodes, 4 transitions";
    let project = importing();
    let stages = "  part: {subset: {dataset: logs}}
  page:
    report:
      figures: {rewards: {from: part, draw: lines, x: step, y: reward, over: episode}}
      tables: {means: {from: part, value: reward, rows: step, over: episode}}";
    project.write("study.yaml", format!("{IMPORT}{stages}"));
    for call in [
        "run study.yaml",
        "run study.yaml",
        "show study.yaml part",
        "export study.yaml part -o part.csv",
        "export study.yaml part -o part.parquet",
        "export study.yaml page -o page.html",
    ] {
        assert_eq!(project.expect(0, call).matches(REMARK).count(), 1, "{call}");
    }
    assert_contains(
        &project.json("run study.yaml")["remarks"].to_string(),
        &[REMARK],
    );
    assert!(
        Table::open(&project.path("part.parquet"))
            .unwrap()
            .has_metadata("remarks")
    );
    assert!(!project.read("part.csv").contains("remarks"));
    let read = |file: &str| project.read(&format!("cache/views/study/page/{file}"));
    assert_in_order(
        &read("report.html"),
        &[
            "</svg>",
            "<li>logs: ",
            REMARK,
            "</table>",
            "Remarks under <a href=\"#rewards\">Reward by step (rewards)</a> hold here too",
        ],
    );
    assert_contains(&read("means.tex"), &["\n% logs: ", REMARK]);
    assert_contains(&read("rewards.svg"), &[REMARK]);

    // The same transitions under another remark redraw the page, and nothing else.
    project.edit("logs: {load", "renamed: {load");
    project.edit("dataset: logs", "dataset: renamed");
    assert_eq!(project.run(""), "page:1");
    assert_contains(&read("means.tex"), &["\n% renamed: "]);

    project.write("logs.csv", LOGS.replace("4.0", "4.00"));
    assert_eq!(
        counts(&project.json("status study.yaml"), "may_run"),
        "part:1 page:1"
    );
    assert_eq!(project.run(""), "renamed:1");
}

#[test]
fn a_csv_of_results_has_their_remarks_in_a_last_column() {
    let project = Project::new(&format!(
        "{STUDY}  best: {{select: {{scores: scores, over: [algorithm, seed]}}}}"
    ));
    project.run("best");
    project.expect(0, "export study.yaml best --file verdict -o verdict.csv");
    let mut reader = csv::Reader::from_path(project.path("verdict.csv")).unwrap();
    assert_eq!(
        reader.headers().unwrap().iter().next_back(),
        Some("remarks")
    );
    let rows: Vec<_> = reader.records().map(Result::unwrap).collect();
    let remarks = |row: usize| rows[row].iter().next_back().unwrap();
    assert_contains(
        remarks(0),
        &[
            "best [noise=0]: ",
            "covers the target's actions in 100% of the rows",
        ],
    );
    assert!(remarks(1).contains("best [noise=0.3]: ") && !remarks(1).contains("best [noise=0]"));
}

#[test]
fn a_notice_is_said_once_by_check_and_by_every_run() {
    let project = importing();
    let logs = LOGS.replace('\n', ",dry\n").replacen("dry", "weather", 1);
    project.write("logs.csv", logs);
    for call in ["check study.yaml", "run study.yaml", "run study.yaml"] {
        assert_eq!(
            project.expect(0, call).matches("`weather`").count(),
            1,
            "{call}"
        );
    }
    assert_eq!(
        project.json("check study.yaml")["notices"][0]["stage"],
        "logs"
    );
}

#[test]
fn an_exported_dataset_loads_again_and_its_folder_is_then_not_added_to() {
    let project = importing();
    project.run("");
    let original = project.column("logs/transitions.parquet", "reward");
    fs::create_dir(project.path("parts")).unwrap();
    project.expect(0, "export study.yaml logs -o parts/a.parquet");
    project.edit("logs.csv", "parts");
    assert_eq!(project.run(""), "logs:1");
    assert_eq!(
        project.column("logs/transitions.parquet", "reward"),
        original
    );
    let refusal = project.expect(2, "export study.yaml logs -o parts/b.parquet");
    assert_contains(&refusal, &["would become part of parts"]);
}

#[test]
fn scripts_get_json_from_show_and_any_file_from_stdout() {
    let project = importing();
    project.run("");
    let shown = project.json("show study.yaml logs");
    assert_eq!(shown["rows"].as_array().unwrap().len(), 4);
    assert_eq!(shown["rows"][1]["obs"], serde_json::json!([0.5]));
    assert_eq!(shown["rows"][1]["reward"], 2.0);
    assert_eq!(shown["rows"][1]["terminal"], true);
    assert_eq!(shown["remarks"][0]["stage"], "logs");
    assert_eq!(shown["has_more_rows"], false);
    assert_eq!(
        project.json("show study.yaml logs --limit 3")["has_more_rows"],
        true
    );

    for (file, options) in [("t.csv", ""), ("t.parquet", "--format parquet")] {
        project.expect(0, &format!("export study.yaml logs -o {file}"));
        let mut command = project.command(&format!("export study.yaml logs -o - {options}"));
        assert_eq!(
            command.output().unwrap().stdout,
            fs::read(project.path(file)).unwrap()
        );
    }
    assert_contains(
        &project.read("t.csv"),
        &["\n0,1,0.5,0.2,2.0,0.7,true,false"],
    );
    assert!(!project.path("-").exists());
}

#[test]
fn a_remark_that_many_stages_make_is_shown_once() {
    const REMARK: &str = "2 episodes, 4 transitions";
    let project = Project::new(
        "stages:
  first: {load_dataset: {path: 1.csv}}
  second: {load_dataset: {path: 2.csv}}
  third: {load_dataset: {path: 3.csv}}
  weeks: {concat: {week: {may: first, june: second, july: third}}}
  page: {report: {tables: {means: {from: weeks, value: reward, rows: week, over: [episode, step]}}}}",
    );
    for number in 1..=3 {
        project.write(
            &format!("{number}.csv"),
            LOGS.replace("4.0", &format!("4.{number}")),
        );
    }
    for call in ["run study.yaml", "run study.yaml", "show study.yaml weeks"] {
        let printed = project.expect(0, call);
        assert_eq!(printed.matches(REMARK).count(), 1, "{printed}");
        assert_contains(&printed, &["note: weeks: "]);
    }
    let page = project.read("cache/views/study/page/report.html");
    assert_eq!(page.matches("<li>").count(), 1);
    assert_contains(
        &project.expect(0, "show study.yaml weeks --where week=may,july"),
        &["note: first (may), third (july): "],
    );
}
