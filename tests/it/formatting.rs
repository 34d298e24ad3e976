//! How Markdown reads on the phone.

use crate::support::*;

#[test]
fn tables_lists_and_titles_reach_the_phone_in_a_readable_shape() {
    let steward = Steward::new().serving();
    for (markdown, shown) in [
        (
            "|Day|km|\n|-|-:|\n|Monday|5|\n|Friday|12|",
            "Day     km\n------  --\nMonday   5\nFriday  12",
        ),
        (
            "|Train|Leaves|Note|\n|-|-|-|\n|Early|6:10|Change twice, and no dining car|\n|Late|9:40||",
            "Train: Early\nLeaves: 6:10\nNote: Change twice, and no dining car\n\nTrain: Late\nLeaves: 9:40",
        ),
        (
            "1. Build\n   - Run\n     ```sh\n     make\n     ```\n     and wait.\n2. Ship",
            "1. Build\n    ◦ Run\nmake\n        and wait.\n\n2. Ship",
        ),
        ("[Map](https://maps.test/ \"Old town\")", "Map “Old town”"),
    ] {
        steward.model.will([say(markdown)]);
        assert_eq!(steward.telegram.exchange("show me"), shown);
    }
}

#[test]
fn a_table_longer_than_a_message_keeps_every_row() {
    let steward = Steward::new().serving();
    let rows: String =
        (0..100).map(|n| format!("|`{n}`|[go](https://x.test/{n})|<&>|\n")).collect();
    steward.model.will([say(&format!("|Id|Link|Signs|\n|-|-|-|\n{rows}\nThe end"))]);
    let mut shown = steward.telegram.exchange("list them");
    while !shown.ends_with("The end") {
        shown = format!("{shown}\n\n{}", steward.telegram.next().text);
    }
    for n in 0..100 {
        assert_has(&shown, &format!("Id: {n}\nLink: go\nSigns: <&>"));
    }
}
