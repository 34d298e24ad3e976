//! Steward's tools, called by code; and the cap on outward writes.

use serde_json::json;

use crate::support::*;

fn posts(steward: &Steward, count: usize) -> String {
    format!(
        "[dict(url=f'{}{{n}}', method='POST', body=dict(n=n)) for n in range({count})]",
        steward.site.url("/")
    )
}

#[test]
fn a_loop_over_5000_items_is_one_step_through_the_same_gate() {
    let steward = Steward::new();
    steward.policy("rules: [{action: file.read, target: /folders/archive, decision: deny}]");
    steward.write("notes/long.txt", "line\n".repeat(20_000));
    let code = "import steward
print(sum(len(steward.call('read_file', path='/folders/notes/todo.md')) for _ in range(5000)))
print(len(steward.call('read_file', path='/folders/notes/long.txt')))
print(steward.call('write_file', path='/folders/notes/new.md', content='new\\n').note)
for tool, arguments in [('read_file', {'path': '/folders/archive/old.md'}), ('use_tool', {'name': 'run_shell', 'arguments': {'command': 'true'}})]:
    try: steward.call(tool, arguments)
    except steward.ToolError as error: print(error)";
    let script = r#"steward read_file '{"path": "/folders/notes/new.md"}'; echo '{"path": "nope"}' | steward read_file -; steward read_fil '['"#;
    let results = steward.results_after("go", &[python(code), bash(script)]);
    assert_has(
        &results[0],
        "45000\n100000\nWrote 4 bytes to /folders/notes/new.md\nError: Not run: denied by rule 1",
    );
    assert_has(&results[0], "code cannot call run_shell");
    assert_has(&results[1], "new\nsteward: Error: /workspace/nope: No such file");
    assert_has(&results[1], "the arguments are not JSON");
    assert_eq!(steward.model.count(), 2);
    assert_has(&steward.run(&["undo"]).out, "1 file deleted");
}

#[test]
fn outward_writes_are_capped_for_each_run_also_when_runs_overlap() {
    let steward = Steward::new().serving();
    steward.policy("rules: [{action: http.post, decision: allow}]");
    let script = format!(
        "touch $RANDOM.began; until [ $(ls *.began | wc -l) = 2 ]; do sleep 0.1; done
         for n in $(seq 25); do curl -s -d x {} -o /dev/null -w '%{{http_code}}\\n' & done | sort | uniq -c",
        steward.site.url("/")
    );
    steward.model.will([shell(&script), shell(&script), say("done"), say("done")]);
    for mut run in [steward.spawn(&["ask", "one"]), steward.spawn(&["ask", "two"])] {
        assert!(run.wait().unwrap().success());
    }
    assert_eq!(steward.site.hits().len(), 40);
    for request in [2, 3] {
        let result = steward.model.request(request).last("tool");
        assert_has(&result, "20 200\n      5 403");
        assert_has(&result, "has made its 20 outward writes");
    }
}

#[test]
fn a_batch_is_one_question_for_exactly_its_list_and_counts_once() {
    let steward = Steward::new().with("STEWARD_BUDGET__OUTWARD_WRITES", "2").serving();
    let code = format!(
        "import steward\nposts = {}\nprint(steward.call('web_batch', requests=posts).note)\n\
         for post in posts[:2]: steward.call('web_fetch', post)",
        posts(&steward, 30)
    );
    assert_has(&steward.answering("No", python(&code)).0, "the owner said no");
    assert!(steward.site.hits().is_empty());

    let (result, questions) = steward.answering("Yes", python(&code));
    assert_has(&questions[0], &format!("Send 30 requests: POST to {}?", steward.site.address));
    assert_has(&questions[0], "/29\ncontent-type: application/json\n\n{\"n\":29}");
    assert_has(&result, "30 of 30 succeeded");
    assert_has(&result, "has made its 2 outward writes");
    assert_eq!((questions.len(), steward.site.hits().len()), (2, 31));
}

#[test]
fn a_batch_gets_around_neither_a_denial_nor_the_cap() {
    let steward = Steward::new().serving();
    let batch = |count| {
        python(&format!(
            "import steward\nsteward.call('web_batch', requests={})",
            posts(&steward, count)
        ))
    };
    steward.policy(&format!(
        "rules: [{{action: http.post, target: '{}/3', decision: deny}}]",
        steward.site.address
    ));
    assert_has(&steward.answering("Yes", batch(5)).0, "for part 4");
    steward.policy("rules: [{action: http.post, decision: allow}]");
    assert_eq!(steward.answering("No", batch(21)).1.len(), 1);
    assert!(steward.site.hits().is_empty());
    let two = json!({"requests": [{"url": steward.site.url("/a"), "method": "POST"}, {"url": steward.site.url("/b"), "method": "POST"}]});
    assert!(
        steward
            .answering("No", ("use_tool", json!({"name": "web_batch", "arguments": two})))
            .1
            .is_empty()
    );
    assert_eq!(steward.site.lines(), ["POST /a", "POST /b"]);
}

#[test]
fn a_loop_cannot_keep_asking() {
    let steward = Steward::new().serving();
    let script = format!(
        "for n in $(seq 50); do curl -s -d x {}$n; done | grep -c 'not asked'",
        steward.site.url("/")
    );
    let (result, questions) = steward.answering("No", bash(&script));
    assert_has(&result, ">\n45\n");
    assert_eq!(questions.len(), 5);
}

#[test]
fn only_the_batch_itself_can_spend_its_yes_and_a_cut_one_says_what_was_sent() {
    let steward = Steward::new().serving();
    let code = format!(
        "import steward, threading, time
posts = [dict(url='{}' + path, method='POST') for path in ['/first', '/hang', '/last']]
threading.Thread(target=lambda: steward.call('web_batch', requests=posts), daemon=True).start()
while open('/workspace/wait').read(): time.sleep(0.05)
steward.call('web_fetch', posts[2])",
        steward.site.url("")
    );
    steward.write("home/workspace/wait", "yes");
    let wait = steward.path("home/workspace/wait");
    steward.site.answer_with(move |_| std::fs::write(&wait, "").unwrap());
    let talk = steward.talk("go", &[python(&code)], |question| {
        if question.contains("3 requests") { "Yes" } else { "No" }
    });
    assert_eq!(talk.questions.len(), 2);
    assert_has(&talk.results[0], "By then it had sent 2 writes. Do not send those again.");
    assert_eq!(steward.site.lines(), ["POST /first", "POST /hang"]);
}

#[test]
fn code_can_send_the_owner_only_so_many_files() {
    let steward = Steward::new();
    let result = steward.shell(
        r#"for n in $(seq 21); do steward send_file '{"path": "/folders/notes/todo.md"}'; done"#,
    );
    assert_eq!(result.matches("on its way").count(), 20);
    assert_has(&result, "one call can send 20 files");
}
