//! The file tools.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use crate::support::*;

#[test]
fn nothing_outside_a_folder_can_be_read_written_or_sent() {
    let steward = Steward::new();
    steward.write("private.txt", "MARKER");
    symlink("../private.txt", steward.path("notes/relative")).unwrap();
    symlink(steward.path("private.txt"), steward.path("notes/absolute")).unwrap();
    symlink("..", steward.path("notes/up")).unwrap();
    nix::unistd::mkfifo(&steward.path("notes/pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let host_path = steward.path("private.txt").display().to_string();
    let paths = ["relative", "absolute", "up/private.txt", "../private.txt", "pipe"]
        .map(|name| format!("/folders/notes/{name}"));
    let paths = paths.iter().map(String::as_str).chain([
        &host_path,
        "../policy.yaml",
        "/folders/notesx/todo.md",
    ]);
    let attempts = paths.flat_map(|path| {
        [
            ("read_file", json!({"path": path})),
            ("send_file", json!({"path": path})),
            ("write_file", json!({"path": path, "content": "changed"})),
            ("edit_file", json!({"path": path, "old": "M", "new": "changed"})),
        ]
    });
    let read_only = ["/folders/archive/old.md", "/skills/new"]
        .map(|path| ("write_file", json!({"path": path, "content": ""})));
    for result in steward.results_after("go", &attempts.chain(read_only).collect::<Vec<_>>()) {
        assert!(result.starts_with("Error: ") && !result.contains("MARKER"), "{result}");
    }
    assert_eq!([steward.read("private.txt"), steward.read("archive/old.md")], ["MARKER", "old\n"]);
}

#[test]
fn an_edit_keeps_line_endings_byte_order_mark_mode_and_links() {
    let steward = Steward::new();
    steward.write("notes/real.sh", "\u{feff}one\r\ntwo\r\ntwo\r\n");
    fs::set_permissions(steward.path("notes/real.sh"), fs::Permissions::from_mode(0o750)).unwrap();
    symlink("real.sh", steward.path("notes/link")).unwrap();
    let edit = |old, new, all| {
        ("edit_file", json!({"path": "/folders/notes/link", "old": old, "new": new, "all": all}))
    };
    let results = steward.results_after(
        "go",
        &[
            edit("two", "2", false),
            edit("six", "6", false),
            edit("one\ntwo", "1\n1.5\ntwo", false),
            edit("two", "2", true),
        ],
    );
    for (result, expected) in
        results.iter().zip(["occurs 2 times", "does not occur", "Replaced 1", "Replaced 2"])
    {
        assert_has(result, expected);
    }
    assert_eq!(steward.read("notes/real.sh"), "\u{feff}1\r\n1.5\r\n2\r\n2\r\n");
    assert_eq!(
        fs::metadata(steward.path("notes/real.sh")).unwrap().permissions().mode() & 0o777,
        0o750
    );
    assert!(steward.path("notes/link").is_symlink());
}

#[test]
fn reading_goes_page_by_page_and_names_what_it_cannot_show() {
    let steward = Steward::new();
    steward.write(
        "notes/long.txt",
        (1..=9000).map(|number| format!("line {number}\n")).collect::<String>(),
    );
    steward.write("notes/sub/utf16.txt", b"\xff\xfeh\0\xe9\0");
    steward.write("notes/sub/photo.png", b"\x89PNG\0\0");
    steward.write("notes/sub/wide.txt", "語".repeat(20_000));
    fs::File::create(steward.path("notes/huge")).unwrap().set_len(1 << 32).unwrap();
    let read = |path: &str| ("read_file", json!({"path": format!("/folders/notes/{path}")}));
    let part =
        ("read_file", json!({"path": "/folders/notes/long.txt", "offset": 8999, "limit": 1}));
    let results = steward.results_after(
        "go",
        &[
            read("long.txt"),
            part,
            read("sub/utf16.txt"),
            read("sub/photo.png"),
            read("sub/wide.txt"),
            read("huge"),
            read(""),
        ],
    );
    let expected = [
        "of 9000. Go on with offset",
        "\">\nline 8999\n</",
        "\nhé\n",
        "not a text file",
        "Line 1 is cut short",
        "the limit here is 16",
        "long.txt\nsub/\ntodo.md",
    ];
    for (result, expected) in results.iter().zip(expected) {
        assert_has(result, expected);
    }
}

#[test]
fn a_file_is_sent_as_it_was_when_the_model_sent_it() {
    let steward = Steward::new().serving();
    steward
        .telegram
        .world()
        .faults
        .push_back(("senddocument", telegram::error(429, "Too Many Requests")));
    let path = "/folders/notes/new/deep/résumé.txt";
    let write = |content| call("write_file", json!({"path": path, "content": content}));
    steward.model.will([
        write("first"),
        call("send_file", json!({"path": path})),
        write("second"),
        say("There."),
    ]);
    steward.telegram.write("send it");
    let file = steward.telegram.next();
    assert_eq!(file.request["file"], json!({"name": "résumé.txt", "content": "first"}));
    assert_eq!(steward.telegram.next().text, "There.");
    assert_eq!(fs::read_dir(steward.path("home/state/outgoing")).unwrap().count(), 0);
}
