//! iCalendar and vCard text as a tree of lines. What is not changed is written back as it came.

use anyhow::{Result, ensure};

const MAX_DEPTH: usize = 8;
const LONGEST_LINE: usize = 75;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Component {
    /// In capitals, as are the names of properties and parameters.
    pub name: String,
    pub properties: Vec<Property>,
    pub children: Vec<Component>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Property {
    pub name: String,
    /// With their quotes.
    pub parameters: Vec<(String, String)>,
    /// With its escapes.
    pub value: String,
}

impl Property {
    pub fn new(name: &str, value: impl Into<String>) -> Self {
        Self { name: name.into(), parameters: Vec::new(), value: value.into() }
    }

    pub fn of_text(name: &str, text: &str) -> Self {
        let escaped = text
            .replace('\\', "\\\\")
            .replace(';', "\\;")
            .replace(',', "\\,")
            .replace("\r\n", "\n")
            .replace(['\n', '\r'], "\\n");
        Self::new(name, escaped.replace(|c: char| c.is_control() && c != '\t', ""))
    }

    fn parse(line: &str) -> Option<Self> {
        let (mut pieces, mut start, mut is_quoted) = (Vec::new(), 0, false);
        for (at, c) in line.char_indices() {
            is_quoted ^= c == '"';
            if is_quoted || (c != ';' && c != ':') {
                continue;
            }
            pieces.push(&line[start..at]);
            start = at + 1;
            if c == ':' {
                let parameters =
                    pieces[1..].iter().map(|piece| piece.split_once('=').unwrap_or((piece, "")));
                let parameters =
                    parameters.map(|(name, value)| (name.to_uppercase(), value.into())).collect();
                return Some(Self {
                    name: pieces[0].trim().to_uppercase(),
                    parameters,
                    value: line[start..].into(),
                });
            }
        }
        None
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters
            .iter()
            .find(|(own, _)| own == name)
            .map(|(_, value)| value.trim_matches('"'))
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        let value =
            if value.contains([':', ';', ',']) { format!("\"{value}\"") } else { value.into() };
        self.parameters.retain(|(own, _)| own != name);
        self.parameters.push((name.into(), value));
        self
    }

    pub fn text(&self) -> String {
        let (mut text, mut letters) = (String::new(), self.value.chars());
        while let Some(c) = letters.next() {
            text.push(match c {
                '\\' => letters
                    .next()
                    .map_or(c, |next| if next.eq_ignore_ascii_case(&'n') { '\n' } else { next }),
                c => c,
            });
        }
        text
    }

    /// Of an organiser or an attendee, in small letters. iCloud has it in a parameter.
    pub fn address(&self) -> String {
        let value = self.value.trim().to_lowercase();
        value
            .strip_prefix("mailto:")
            .map(String::from)
            .or(self.parameter("EMAIL").map(str::to_lowercase))
            .unwrap_or(value)
    }

    fn write(&self, into: &mut String) {
        let parameters: String =
            self.parameters.iter().map(|(name, value)| format!(";{name}={value}")).collect();
        let line = format!("{}{parameters}:{}", self.name, self.value);
        let (mut rest, mut room) = (line.as_str(), LONGEST_LINE);
        while rest.len() > room {
            let start = crate::text::head(rest, room);
            into.extend([start, "\r\n "]);
            (rest, room) = (&rest[start.len()..], LONGEST_LINE - 1);
        }
        into.extend([rest, "\r\n"]);
    }
}

impl Component {
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// The outermost ones, such as each VCALENDAR or VCARD.
    pub fn parse(bytes: &[u8]) -> Result<Vec<Self>> {
        // Before decoding, since some programs fold within a character.
        let mut lines = Vec::<Vec<u8>>::new();
        for line in
            bytes.split(|byte| matches!(byte, b'\n' | b'\r')).filter(|line| !line.is_empty())
        {
            match (line[0], lines.last_mut()) {
                (b' ' | b'\t', Some(last)) => last.extend(&line[1..]),
                _ => lines.push(line.into()),
            }
        }
        let mut open = vec![Self::default()];
        for property in lines.into_iter().filter_map(|line| {
            Property::parse(&encoding_rs::UTF_8.decode_with_bom_removal(&line).0)
        }) {
            let depth = open.len();
            match property.name.as_str() {
                "BEGIN" => open.push(Self::named(&property.value.trim().to_uppercase())),
                "END" if depth > 1 => {
                    let closed = open.remove(depth - 1);
                    open[depth - 2].children.push(closed);
                }
                _ => open[depth - 1].properties.push(property),
            }
            ensure!(open.len() <= MAX_DEPTH, "it is nested too deeply");
        }
        ensure!(open.len() == 1, "it ends in the middle");
        Ok(open.remove(0).children)
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &Property> {
        // A vCard's can be in a group, as in `item1.EMAIL`.
        self.properties
            .iter()
            .filter(move |property| property.name.rsplit('.').next() == Some(name))
    }

    pub fn get(&self, name: &str) -> Option<&Property> {
        self.all(name).next()
    }

    pub fn text(&self, name: &str) -> String {
        self.get(name).map(|property| property.text().trim().into()).unwrap_or_default()
    }

    pub fn is(&self, name: &str, value: &str) -> bool {
        self.text(name).eq_ignore_ascii_case(value)
    }

    pub fn remove(&mut self, name: &str) {
        self.properties.retain(|property| property.name != name);
    }

    pub fn set(&mut self, property: Property) {
        match self.properties.iter_mut().find(|own| own.name == property.name) {
            Some(own) => *own = property,
            None => self.properties.push(property),
        }
    }

    pub fn written(&self) -> String {
        let mut text = format!("BEGIN:{}\r\n", self.name);
        self.properties.iter().for_each(|property| property.write(&mut text));
        text.extend(self.children.iter().map(Self::written));
        text + &format!("END:{}\r\n", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_comes_back_and_adds_no_line_of_its_own() {
        let mut rng = fastrand::Rng::with_seed(8);
        for _ in 0..1000 {
            let pieces =
                ["a", "é", "天", "\n", ";", ",", ":", "\\", "\\n", "\"", "\nEND:VEVENT\n", " "];
            let text: String = (0..rng.usize(..60)).map(|_| rng.choice(pieces).unwrap()).collect();
            let mut event = Component::named("VEVENT");
            event.set(Property::of_text("SUMMARY", &text).with("X-OWN", "a:b;c"));
            let written = event.written();
            assert!(written.lines().all(|line| line.len() <= LONGEST_LINE));
            let read = Component::parse(written.as_bytes()).unwrap();
            assert_eq!((&read[..], read[0].properties[0].text()), (&[event][..], text));
        }
    }
}
