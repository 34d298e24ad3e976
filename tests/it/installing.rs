//! pip, git and apt, each with a server or repository of the test's own.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use axum::response::Response;
use serde_json::json;

use crate::support::site::Hit;
use crate::support::steward::SECRET;
use crate::support::*;

pub const MAKE_WHEEL: &str = r#"
import zipfile
with zipfile.ZipFile('greeter.whl', 'w') as wheel:
    info = 'greeter-1.0.dist-info/'
    wheel.writestr('greeter.py', 'def main(): print("hello from pip")')
    wheel.writestr(info + 'METADATA', 'Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n')
    wheel.writestr(info + 'WHEEL', 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n')
    wheel.writestr(info + 'entry_points.txt', '[console_scripts]\ngreet = greeter:main\n')
    wheel.writestr(info + 'RECORD', '')
"#;

#[test]
fn pip_asks_once_for_each_host_and_what_it_installs_lasts() {
    let (steward, index, files) =
        (Steward::new().online().serving(), Site::named("index.test"), Site::named("files.test"));
    steward.answering("No", python(MAKE_WHEEL));
    let wheel = std::fs::read(steward.path("home/workspace/greeter.whl")).unwrap();
    let link = files.page("/greeter-1.0-py3-none-any.whl", "application/zip", wheel);
    index.page(
        "/simple/greeter/",
        "text/html",
        format!("<!DOCTYPE html><a href='{link}'>greeter</a>"),
    );

    let install = bash(&format!("pip install --index-url {} greeter", index.url("/simple")));
    assert_has(&steward.answering("No", install.clone()).0, "the owner said no");
    let (result, questions) = steward.answering("Yes", install);
    assert_has(&result, "Successfully installed greeter-1.0");
    assert_eq!(questions.len(), 2, "{questions:?}");
    let later =
        steward.talk("go", &[python("import greeter; greeter.main()"), bash("greet")], |_| "No");
    later.results.iter().for_each(|result| assert_has(result, "hello from pip"));
}

/// Git's own server, run as CGI, behind a login.
pub fn serve_git(root: PathBuf, user: &'static str) -> impl Fn(&Hit) -> Response {
    move |hit| {
        let login =
            base64::Engine::encode(&base64::prelude::BASE64_STANDARD, format!("{user}:{SECRET}"));
        let mut response = Response::builder();
        if hit.header("authorization") != format!("Basic {login}") {
            return response
                .status(401)
                .header("www-authenticate", "Basic")
                .body(().into())
                .unwrap();
        }
        let (method, target) = hit.line.split_once(' ').unwrap();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let mut backend = Command::new("git");
        backend
            .arg("http-backend")
            .env("GIT_PROJECT_ROOT", &root)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        backend.envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("REMOTE_USER", "me"),
            ("REQUEST_METHOD", method),
            ("PATH_INFO", path),
            ("QUERY_STRING", query),
            ("CONTENT_TYPE", hit.header("content-type")),
            ("GIT_PROTOCOL", hit.header("git-protocol")),
            ("HTTP_CONTENT_ENCODING", hit.header("content-encoding")),
        ]);
        let mut backend = backend.spawn().unwrap();
        backend.stdin.take().unwrap().write_all(&hit.bytes).unwrap();
        let output = backend.wait_with_output().unwrap().stdout;
        let end = memchr::memmem::find(&output, b"\r\n\r\n").unwrap();
        for (name, value) in
            str::from_utf8(&output[..end]).unwrap().lines().filter_map(|line| line.split_once(": "))
        {
            response = response.header(name, value);
        }
        response.body(output[end + 4..].to_vec().into()).unwrap()
    }
}

#[test]
fn git_clones_a_private_repository_after_one_question_and_a_push_asks_again() {
    let (steward, server) = (Steward::new().online().serving(), Site::named("git.test"));
    // With this many branches, git compresses its request.
    let branches = "for n in $(seq 40); do git commit -q --allow-empty -m $n; git branch b$n; done";
    on_host(
        &steward.path(""),
        &format!(
            "git init -qb main work; cd work; echo hi > README; git add .; {branches}; git clone -q --bare . ../r.git"
        ),
    );
    server.answer_with(serve_git(steward.path(""), "me"));
    steward.set_secret("GIT_TOKEN", "git.test", SECRET);

    let clone = format!(
        "cd /folders/notes; git clone -q https://me:$GIT_TOKEN@{}/r.git; cat r/README",
        server.address
    );
    let (result, questions) = steward.answering("Yes", bash(&clone));
    assert_has(&result, ">\nhi\n");
    assert_eq!(questions.len(), 1, "{questions:?}");
    assert_has(&questions[0], "with the secret GIT_TOKEN");
    assert!(server.hits().iter().any(|hit| hit.header("content-encoding") == "gzip"));

    let push = bash("cd /folders/notes/r; git commit -q --allow-empty -m mine; git push -q");
    let last_commit = || on_host(&steward.path("r.git"), "git log -1 --format=%s main");
    let talk = steward.talk("go", std::slice::from_ref(&push), |question| {
        if question.contains("POST") { "No" } else { "Yes" }
    });
    assert_has(&talk.questions[1], "git-receive-pack");
    assert_eq!(last_commit(), "40");
    steward.answering("Yes", push);
    assert_eq!(last_commit(), "mine");
}

/// Makes the image's only source of packages a folder in it, whose one package adds a user.
const LOCAL_REPOSITORY: &str = r#"
mkdir -p /repo /p/DEBIAN /p/usr/bin; cd /repo
printf '#!/bin/sh\necho hello from apt\n' > /p/usr/bin/greeter
printf '#!/bin/sh\nuseradd --system greeter\n' > /p/DEBIAN/postinst
chmod 755 /p/usr/bin/greeter /p/DEBIAN/postinst
printf 'Package: greeter\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: x\n' | tee Packages > /p/DEBIAN/control
dpkg-deb --build /p greeter.deb
printf 'Filename: ./greeter.deb\nSize: %s\nSHA256: %s\n' $(wc -c < greeter.deb) $(sha256sum greeter.deb | cut -c-64) >> Packages
rm -f /etc/apt/sources.list.d/*; echo 'deb [trusted=yes] file:/repo ./' > /etc/apt/sources.list
"#;

#[test]
fn system_packages_ask_once_and_last_through_an_upgrade_of_the_image() {
    let image = Image::new();
    let builder = docker(&[
        "create",
        "--network=none",
        "--entrypoint=sh",
        SANDBOX_IMAGE,
        "-ec",
        LOCAL_REPOSITORY,
    ]);
    docker(&["start", "--attach", &builder]);
    docker(&[
        "commit",
        "--change",
        "ENTRYPOINT [\"/usr/local/bin/steward-runner\"]",
        "--change",
        "CMD []",
        &builder,
        &image.0,
    ]);
    docker(&["rm", &builder]);
    let mut steward = Steward::new().with("STEWARD_SANDBOX__IMAGE", &image.0).serving();
    let change =
        |arguments| ("use_tool", json!({"name": "install_packages", "arguments": arguments}));
    let add = |name: &str| change(json!({"packages": [name]}));
    let greet = "greeter; whoami; id -un greeter; touch /usr/x";

    assert_has(
        &steward.result_of("find_tools", json!({"query": "install ffmpeg"})),
        "install_packages",
    );
    assert_has(&steward.answering("No", add("greeter")).0, "the owner said no");
    assert_has(
        &steward.answering("Yes", add("-oAPT::x=y")).0,
        "expected the name of a Debian package",
    );
    assert_has(&steward.answering("Yes", add("greete.")).0, "Unable to locate package");
    assert_has(&steward.shell(greet), "greeter: command not found");
    let (result, questions) = steward.answering("Yes", add("greeter"));
    assert_has(&result, "Done.");
    assert_eq!(questions.len(), 1);
    assert_has(&steward.shell(greet), "hello from apt\nsteward\ngreeter\ntouch: cannot touch");

    image.change("ENV EDITION=second");
    steward.crash_once_delivered();
    wait_for("the rebuilt image", || {
        steward.shell("greeter && echo $EDITION").contains("apt\nsecond").then_some(())
    });
    wait_for("the containers to go", || steward.containers().is_empty().then_some(()));
    assert_has(&steward.answering("Yes", change(json!({"remove": ["greeter"]}))).0, "Done.");
    assert_has(&steward.shell(greet), "greeter: command not found");
    let own_images = format!("label={}", steward.label().replace("install", "packages"));
    assert_eq!(docker(&["images", "-q", "--filter", &own_images]), "");
}
