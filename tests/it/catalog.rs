//! `find_tools` among 200 skills and 200 MCP tools. A model wrote them and the needs, unaware of the ranking.

use serde_json::json;

use crate::support::mcp::{rows, serve_catalog};
use crate::support::*;

#[test]
fn four_hundred_additions_cost_the_prompt_little_and_the_right_one_is_found() {
    let steward = Steward::new();
    let first_request = |steward: &Steward| {
        steward.model.will([say("ok")]);
        steward.run(&["ask", "hi"]);
        steward.model.latest().bytes
    };
    let bare = first_request(&steward);
    for row in rows(include_str!("catalog/skills.tsv")) {
        steward.write(
            &format!("home/skills/{}/SKILL.md", row[0]),
            format!("---\ndescription: {}\n---\nDo it.", row[1]),
        );
    }
    let servers = serve_catalog(&steward.site);
    let steward = steward.configured(&servers).with("STEWARD_MODEL__WINDOW", "1000000");

    // NEEDS names another file to measure by.
    let needs = std::env::var("NEEDS").map_or(include_str!("catalog/needs.tsv").into(), |file| {
        std::fs::read_to_string(file).unwrap()
    });
    let needs = rows(&needs);
    let searches: Vec<_> =
        needs.iter().map(|need| ("find_tools", json!({"query": need[0]}))).collect();
    let results = steward.results_after("go", &searches);
    let is_missed = |(need, found): &(&Vec<&str>, &String)| {
        !found.contains(&format!("{{\"name\":\"mcp.{}\"", need[1]))
    };
    let missed: Vec<_> =
        needs.iter().zip(&results).filter(is_missed).map(|(need, _)| need).collect();
    let growth = first_request(&steward) - bare;
    let named = needs.iter().zip(&results).filter(|(need, found)| found.contains(need[1])).count();
    println!(
        "{growth} bytes more; named {named}; missed {} of {}: {missed:?}",
        missed.len(),
        needs.len()
    );
    assert!(results.iter().all(|found| found.matches("\n{\"").count() <= 3));
    assert!(growth <= 2000 && missed.len() * 10 <= needs.len());
}
