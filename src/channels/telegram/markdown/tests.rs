use super::super::parts::to_html;
use super::*;

#[test]
fn markdown_becomes_telegram_html() {
    for (markdown, html) in [
        (
            "# Title\n\nSome *new* ~~old~~ `a<b`",
            "<b>Title</b>\n\nSome <i>new</i> <s>old</s> <code>a&lt;b</code>",
        ),
        ("**A <a@example.com>**", "<b>A a@example.com</b>"),
        ("**open `tick <b>x", "**open `tick &lt;b&gt;x"),
        ("**see `x`**", "<b>see </b><code>x</code>"),
        ("1. a\n   - b\n\n     c\n2. d\n\nend", "1. a\n    ◦ b\n        c\n\n2. d\n\nend"),
        ("- [x] done\n- [ ] not", "• ☑ done\n• ☐ not"),
        ("> a\n>\n> > b\n\nc", "<blockquote>a\n\nb</blockquote>\n\nc"),
        ("```rust\nlet a;\n```\nz", "<pre><code class=\"language-rust\">let a;</code></pre>\n\nz"),
        ("[a](https://x.test/?q=\"&b)", "<a href=\"https://x.test/?q=%22&amp;b\">a</a>"),
        (
            "[a](tg://user?id=1) ![](https://x.test/i)",
            "a (tg://user?id=1) <a href=\"https://x.test/i\">https://x.test/i</a>",
        ),
        ("```a\" b\nc", "a&quot; b\n<pre>c</pre>"),
        ("|a|b|\n|-|-|\n|1|x|y|", "|a|b|\n|-|-|\n|1|x|y|"),
        ("Sum:\n\n[Total]: 42", "Sum:\n\n[Total]: 42"),
        ("[only]: /definition", "[only]: /definition"),
    ] {
        assert_eq!(to_html(&render(markdown)), html, "{markdown:?}");
    }
}

#[track_caller]
fn assert_renders(cases: &[(&str, &str)]) {
    for (markdown, html) in cases {
        assert_eq!(to_html(&render(markdown)), *html, "{markdown:?}");
    }
}

#[test]
fn text_outside_the_flow_is_kept() {
    assert_renders(&[
        ("[a](https://x.test 'Tip')", "<a href=\"https://x.test/\">a</a> “Tip”"),
        ("![cat][c]\n\n[c]: cat.png (Asleep)", "cat (cat.png) “Asleep”"),
        ("[app](http://localhost:3000)", "app (http://localhost:3000)"),
        ("[notes](/old/notes)", "notes (/old/notes)"),
        ("[ ](https://x.test)", "<a href=\"https://x.test/\"> https://x.test</a>"),
        ("Say\n\n```hello\n```", "Say\n\nhello"),
        ("&#8203;", "&amp;#8203;"),
    ]);
}

#[test]
fn what_belongs_to_an_item_stays_with_it() {
    assert_renders(&[
        ("- a\n  b\n  - c\n    d\n- e", "• a\n    b\n    ◦ c\n        d\n• e"),
        ("- a\n\n- b", "• a\n• b"),
        (
            "1. a\n   - b\n     ```\n     x\n      y\n     ```\n     c\n2. d",
            "1. a\n    ◦ b\n<pre>x\n y</pre>\n        c\n\n2. d",
        ),
        ("- > a\n  > - b\n  >   c", "• \n<blockquote>a\n◦ b\n    c</blockquote>"),
    ]);
}

#[test]
fn a_table_is_a_grid_only_where_a_grid_can_show_it() {
    assert_renders(&[
        ("|Fruit|n|\n|-|-:|\n|**Fig**|120|", "<pre>Fruit    n\n-----  ---\nFig    120</pre>"),
        ("> | | |\n> |-|-|\n> |a|✅|", "<blockquote><pre>a  ✅</pre></blockquote>"),
        ("|k|v|\n|-|-|\n|語|1|", "<i>k</i> · <i>v</i>\n<b>語</b>: 1"),
        (
            "|n|x|y|\n|-|-|-|\n|a|~~1~~||\n|`b`|",
            "<b>n: a</b>\nx: <s>1</s>\n\n<b>n: </b><code>b</code>\ny: —",
        ),
    ]);
    let long = "word ".repeat(20) + "end";
    let html = to_html(&render(&format!("|a|b|{long}|\n|-|-|-|\n|1|2|3|\n|4|5|6|")));
    assert!(html.matches(&long).count() == 1 && html.ends_with("…: 6"), "{html}");
}

#[test]
fn hostile_markdown_is_not_multiplied() {
    let link = format!("[{}](https://x.test/{})", "*a* ".repeat(5000), "b".repeat(1900));
    assert!(render(&link).len() < 20);
    let sparse = format!("{}\n{}\n{}", "|a".repeat(500), "|-".repeat(500), "b\n".repeat(500));
    assert!(!table::can_parse(&sparse, Options::ENABLE_TABLES));
}

#[test]
fn any_markup_keeps_its_words_and_nests_as_telegram_allows() {
    let mut rng = fastrand::Rng::with_seed(4);
    let pieces = [
        "**",
        "*",
        "`",
        "\n",
        "\n\n",
        "> ",
        "- ",
        "1. ",
        "[",
        "![",
        "](https://x.test)",
        "~~",
        "# ",
        "|",
        "|-|-|",
        "\n|a|b|c|\n|-|-|-|\n",
        "```",
        "  ",
        " ",
        "語",
    ];
    for _ in 0..3000 {
        let markdown: String = (0..rng.usize(..25)).map(|_| rng.choice(pieces).unwrap()).collect();
        let spans = render(&markdown);
        for Span { styles, .. } in &spans {
            let has_code = styles.iter().any(|style| matches!(style, Style::Code | Style::Pre(_)));
            assert!(!has_code || matches!(styles[..], [_] | [Style::Quote, _]), "{markdown:?}");
        }
        assert!(
            to_html(&spans).matches('語').count() >= markdown.matches('語').count(),
            "{markdown:?}"
        );
    }
}
