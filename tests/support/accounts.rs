//! Real servers for the owner's accounts: Radicale, and Dovecot with an SMTP server.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use super::{CLIENT, RUNTIME, wait_for};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const PASSWORD: &str = "corr3ct \"horse\" b4ttery";

fn python() -> Command {
    Command::new(format!("{ROOT}/target/counterparts/new/bin/python"))
}

/// With the calendar "work" and the address book "people" of the user "me".
pub struct Radicale {
    pub url: String,
    process: Child,
    _folder: tempfile::TempDir,
}

impl Radicale {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let address = super::free_address();
        fs::write(folder.path().join("users"), format!("me:{PASSWORD}\n")).unwrap();
        let options = "-m radicale --config= --logging-level=critical --storage-filesystem-folder=data \
            --auth-type=htpasswd --auth-htpasswd-filename=users --auth-htpasswd-encryption=plain --auth-delay=0 --hosts";
        let process = python()
            .args(options.split(' '))
            .arg(&address)
            .current_dir(&folder)
            .stderr(Stdio::null())
            .spawn();
        let server = Self {
            url: format!("http://{address}"),
            process: process.expect("run scripts/counterparts"),
            _folder: folder,
        };
        wait_for("Radicale", || TcpStream::connect(&address).ok());
        server.ask("MKCALENDAR", "work/", "");
        server.ask("MKCOL", "people/", "<mkcol xmlns='DAV:'><set><prop><resourcetype><collection/>\
            <addressbook xmlns='urn:ietf:params:xml:ns:carddav'/></resourcetype></prop></set></mkcol>");
        server
    }

    /// For config.yaml.
    pub fn account(&self) -> String {
        format!(
            "{{url: '{}', user: me, password: '{PASSWORD}', address: me@example.com}}",
            self.url
        )
    }

    /// Returns the answer with its lines unfolded.
    #[track_caller]
    pub fn ask(&self, method: &str, path: &str, body: &str) -> String {
        let request = CLIENT.request(method.parse().unwrap(), format!("{}/me/{path}", self.url));
        let request = request.basic_auth("me", Some(PASSWORD)).body(body.to_owned());
        let answer =
            RUNTIME.block_on(async { request.send().await?.error_for_status()?.text().await });
        answer.unwrap().replace("\r\n ", "").replace('\r', "")
    }

    #[track_caller]
    pub fn put_event(&self, id: &str, lines: &str) {
        let event =
            format!("BEGIN:VEVENT\nUID:{id}\nDTSTAMP:20270101T000000Z\n{lines}\nEND:VEVENT");
        self.ask(
            "PUT",
            &format!("work/{id}.ics"),
            &format!("BEGIN:VCALENDAR\nVERSION:2.0\nPRODID:test\n{event}\nEND:VCALENDAR\n"),
        );
    }

    #[track_caller]
    pub fn event(&self, id: &str) -> String {
        self.ask("GET", &format!("work/{id}.ics"), "")
    }
}

impl Drop for Radicale {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// The account me@example.com. It refuses unknown@ and hangs up after a message to hangup@.
pub struct MailServer {
    /// IMAP with TLS and with STARTTLS, and SMTP likewise.
    pub ports: Vec<String>,
    process: Child,
    folder: tempfile::TempDir,
}

impl MailServer {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("server.pem"), super::tls::certificate_and_key("127.0.0.1"))
            .unwrap();
        let mut command = python();
        command
            .arg(format!("{ROOT}/tests/support/accounts/mail_server.py"))
            .arg(folder.path())
            .arg(PASSWORD);
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("run scripts/counterparts");
        let ports = BufReader::new(process.stdout.take().unwrap())
            .lines()
            .next()
            .expect("install dovecot-imapd")
            .unwrap();
        Self { ports: ports.split(' ').map(String::from).collect(), process, folder }
    }

    /// For config.yaml, with further keys.
    pub fn account(&self, more: &str) -> String {
        let (imap, smtp) = (&self.ports[0], &self.ports[2]);
        format!(
            "{{address: me@example.com, imap: '127.0.0.1:{imap}', smtp: '127.0.0.1:{smtp}', password: '{PASSWORD}', {more}}}"
        )
    }

    pub fn deliver(&self, message: &str) {
        let name = format!("{}.test", chrono::Utc::now().format("%s.M%6f"));
        let [begun, whole] =
            ["tmp", "new"].map(|part| self.folder.path().join(format!("mail/{part}/{name}")));
        fs::write(&begun, message).unwrap();
        fs::rename(begun, whole).unwrap();
    }

    fn files(&self, folder: &str) -> Vec<PathBuf> {
        let listed = fs::read_dir(self.folder.path().join(folder)).into_iter().flatten();
        let mut files: Vec<_> = listed.map(|file| file.unwrap().path()).collect();
        files.sort();
        files
    }

    /// Each begins with the line "Envelope:" and its recipients.
    pub fn sent(&self) -> Vec<String> {
        self.messages("sent")
    }

    /// Of a folder such as "mail/.Gesendet/cur".
    pub fn messages(&self, folder: &str) -> Vec<String> {
        self.files(folder)
            .iter()
            .map(|file| fs::read_to_string(file).unwrap().replace('\r', ""))
            .collect()
    }
}

impl Drop for MailServer {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.process.wait();
    }
}
