//! Figures: their size, formats and weight.

use super::*;

fn drawing(columns: Vec<(&str, ArrayRef)>, figure: &str) -> Project {
    let project = with_table(columns);
    let report =
        format!("  page: {{report: {{figures: {{plot: {{from: mine, x: x, y: y, {figure}}}}}}}}}");
    project.write(
        "study.yaml",
        format!("{}\n{report}", project.read("study.yaml")),
    );
    project
}

fn numbers(values: impl IntoIterator<Item = f64>) -> ArrayRef {
    Arc::new(Float64Array::from_iter_values(values))
}

#[test]
fn a_figure_has_its_size_and_reference_lines_in_every_format() {
    let project = drawing(
        vec![("x", numbers([0.0, 10.0])), ("y", numbers([0.0, 4.0]))],
        "draw: lines, size: [4, 2.5], reference_lines: [{y: 8, label: goal}, {x: 5}, {diagonal: true}]",
    );
    project.run("");
    let svg = project
        .call("export study.yaml page --file plot.svg -o -")
        .stdout;
    assert_contains(&svg, &["width=\"384\" height=\"240\"", ">goal<", ">8<"]);
    let lines = svg.split("<polyline").skip(1).map(|element| {
        let points = element
            .split("points=\"")
            .nth(1)
            .unwrap()
            .split('"')
            .next()
            .unwrap();
        let numbers = points.split([' ', ',']).map(|it| it.parse().unwrap());
        numbers.collect::<Vec<f64>>()
    });
    let [curve, level, upright, diagonal] = &lines.collect::<Vec<_>>()[..] else {
        panic!("{svg}");
    };
    // The curve's ends tell where values lie.
    let x = |value: f64| curve[0] + (curve[2] - curve[0]) * value / 10.0;
    let y = |value: f64| curve[1] + (curve[3] - curve[1]) * value / 4.0;
    assert!((level[1] - y(8.0)).abs() < 0.3 && (upright[0] - x(5.0)).abs() < 0.3);
    for point in diagonal.chunks(2) {
        let value = 10.0 * (point[0] - x(0.0)) / (x(10.0) - x(0.0));
        assert!((point[1] - y(value)).abs() < 0.5);
    }

    project.expect(0, "export study.yaml page -o any.png");
    let png = fs::read(project.path("any.png")).unwrap();
    assert_eq!(
        png[16..24],
        [1152u32.to_be_bytes(), 720u32.to_be_bytes()].concat()
    );
    project.expect(0, "export study.yaml page --file plot -o any.pdf");
    let pdf = fs::read(project.path("any.pdf")).unwrap();
    assert_contains(
        &String::from_utf8_lossy(&pdf),
        &["/MediaBox [0 0 288 180]", "DejaVuSansCondensed"],
    );

    project.edit("label: goal", "label: 目標");
    project.run("");
    assert_contains(
        &project.expect(1, "export study.yaml page -o any.png"),
        &["has no `目`", "as SVG"],
    );
    project.edit("{x: 5}", "{x: 5, y: 1}");
    assert_contains(&project.expect(2, "check study.yaml"), &["exactly one of"]);
}

#[test]
fn a_hundred_thousand_points_make_a_page_of_under_two_megabytes() {
    let mut stream = crate::support::stream(0);
    let mut random = || numbers((0..100_000).map(|_| stream.unit()));
    let columns = vec![
        ("x", random()),
        ("y", random()),
        ("id", numbers((0..100_000).map(f64::from))),
    ];
    let project = drawing(columns, "draw: points, over: id, size: [12, 9]");
    project.run("");
    let page = project.read("cache/views/study/page/report.html");
    assert!(page.len() < 2_000_000, "{}", page.len());
    // Few of them share one of the 900,000 pixels.
    assert!(page.matches("h0").count() > 90_000);
    assert_eq!(
        project
            .read("cache/views/study/page/plot.csv")
            .lines()
            .count(),
        100_001
    );
}

#[test]
fn a_figure_without_rows_is_left_out_and_the_page_says_so() {
    let project = drawing(vec![("x", numbers([])), ("y", numbers([]))], "draw: lines");
    project.run("");
    let page = project.read("cache/views/study/page/report.html");
    assert!(page.contains("“Y by x” is left out") && !page.contains("<svg"));
}
