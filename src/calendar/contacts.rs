//! Looks people up in the owner's address books.

use anyhow::{Result, ensure};

use super::Calendars;
use super::lines::Component;
use crate::net::Net;
use crate::search::words;
use crate::text;

const MAX_SHOWN: usize = 20;
const FIELDS: [(&str, &str); 8] = [
    ("NICKNAME", "also"),
    ("EMAIL", "mail"),
    ("TEL", "phone"),
    ("ORG", "at"),
    ("TITLE", "title"),
    ("ADR", "address"),
    ("BDAY", "birthday"),
    ("NOTE", "note"),
];

fn shown(card: &Component) -> String {
    let of_field = |(name, label): (&'static str, &'static str)| {
        card.all(name).map(move |own| {
            let kinds = own
                .parameters
                .iter()
                .filter(|(key, _)| key == "TYPE")
                .flat_map(|(_, kinds)| kinds.trim_matches('"').split(','));
            let kinds = kinds
                .map(str::to_lowercase)
                .filter(|kind| ["home", "work", "cell", "fax"].contains(&kind.as_str()));
            let value = text::one_line(&own.text().trim_start_matches("tel:").replace(';', " "));
            format!(
                "\n  {}{label}: {}",
                kinds.map(|kind| kind + " ").collect::<String>(),
                text::shorten(&value, 300)
            )
        })
    };
    text::one_line(&card.text("FN")) + &FIELDS.into_iter().flat_map(of_field).collect::<String>()
}

impl Calendars {
    /// The cards that have every word of the query, or the start of one, and what could not be read.
    pub async fn contacts(&self, net: &Net, query: &str) -> Result<(String, Vec<String>)> {
        ensure!(
            self.has_contacts(),
            "There is no address book. The owner can add one under `contacts` in config.yaml."
        );
        let digits = |text: &str| text.chars().filter(char::is_ascii_digit).collect::<String>();
        let (wanted, number) = (words(text::head(query, 200)), digits(query));
        let is_number = number.len() >= 5 && !query.contains(char::is_alphabetic);
        let (mut found, mut faults) = (Vec::new(), Vec::new());
        for book in &self.books {
            let search = async {
                for collection in &book.known(net).await?.collections {
                    let objects = book.objects(net, &collection.url, None).await?;
                    for card in objects
                        .iter()
                        .flat_map(|object| Component::parse(&object.content).unwrap_or_default())
                    {
                        let (shown, mut numbers) =
                            (shown(&card), card.all("TEL").map(|own| digits(&own.value)));
                        let own = words(&shown);
                        let has_words =
                            wanted.iter().all(|word| own.iter().any(|own| own.starts_with(word)));
                        found.extend(
                            (has_words
                                || (is_number
                                    && numbers
                                        .any(|own| own.contains(number.trim_start_matches('0')))))
                            .then_some(shown),
                        );
                    }
                }
                anyhow::Ok(())
            };
            faults.extend(
                search.await.err().map(|why| format!("{} could not be read: {why:#}", book.name)),
            );
        }
        found.sort();
        found.dedup();
        Ok((text::list(&found, MAX_SHOWN, "\n"), faults))
    }
}
