//! Reads times as people and models write them.

use anyhow::{Context, Result, bail, ensure};
use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, TimeZone, Timelike, Weekday};

use super::timing::{Timing, in_zone, instant_of, local_time, parse_cron};
use crate::config::Zone;

const MAX_BYTES: usize = 200;
const LONGEST_WAIT: i64 = 100 * 365 * 86_400;
/// What humantime takes a month and a year for.
const UNEVEN_UNITS: [i64; 2] = [2_630_016, 31_557_600];
const AT_FORMS: &str =
    "`at` takes a local time such as \"2027-03-01 18:00\", \"tomorrow 18:00\" or \"in 20 minutes\"";
const EVERY_FORMS: &str = "`every` takes an interval such as \"15 minutes\", or days and a time such as \
    \"weekday at 8:00\". Use `cron` for anything else";

impl Timing {
    /// `None` if all three are. With `every`, `at` is the first slot.
    pub fn from_speech(
        [at, every, cron]: [Option<&str>; 3],
        now: i64,
        zone: Zone,
    ) -> Result<Option<Self>> {
        let mut given = [at, every, cron].into_iter().flatten();
        ensure!(given.all(|text| text.len() <= MAX_BYTES), "a time can be {MAX_BYTES} bytes long");
        let timing = match (at, every, cron) {
            (None, None, None) => return Ok(None),
            (Some(at), None, None) => Self::Once(moment(at, now, zone)?),
            (_, Some(every), None) => recurrence(every, at, now, zone)?,
            (None, None, Some(cron)) => {
                parse_cron(cron).map(|_| Self::Cron(crate::text::one_line(cron)))?
            }
            _ => bail!("give `cron` without `at` or `every`"),
        };
        ensure!(timing.next_after(now, zone).is_some(), "that date never comes");
        Ok(Some(timing))
    }
}

fn words(text: &str) -> Vec<String> {
    let text = text.to_lowercase().replace(',', " ");
    let is_filler = |word: &&str| ["at", "on", "every", "and", "o'clock"].contains(word);
    text.split_whitespace().filter(|word| !is_filler(word)).map(String::from).collect()
}

fn seconds(words: &[String]) -> Option<i64> {
    let text = match words {
        [unit] if unit.starts_with(char::is_alphabetic) => format!("1{unit}"),
        [one, unit] if ["a", "an", "one"].contains(&one.as_str()) => format!("1{unit}"),
        _ => words.join(" "),
    };
    let seconds = humantime::parse_duration(&text).ok()?.as_secs().try_into().ok()?;
    (1..=LONGEST_WAIT).contains(&seconds).then_some(seconds)
}

fn time_of_day(words: &[String]) -> Option<NaiveTime> {
    let text = words.concat().replace("noon", "12").replace("midnight", "0");
    let digits = text.strip_suffix("am").or(text.strip_suffix("pm"));
    let numbers: Option<Vec<u32>> = digits
        .unwrap_or(&text)
        .split(':')
        .map(|number| number.parse().ok().filter(|_| number.len() <= 2))
        .collect();
    let (hour, minute, second) = match numbers?[..] {
        [hour] => (hour, 0, 0),
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    let is_one_time = words.iter().skip(1).all(|word| word == "am" || word == "pm");
    let hour = match digits {
        Some(_) if (1..=12).contains(&hour) => {
            hour % 12 + if text.ends_with("pm") { 12 } else { 0 }
        }
        Some(_) => return None,
        None => hour,
    };
    NaiveTime::from_hms_opt(hour, minute, second).filter(|_| is_one_time)
}

fn moment(text: &str, now: i64, zone: Zone) -> Result<i64> {
    let exact = DateTime::parse_from_rfc3339(text)
        .or_else(|_| DateTime::parse_from_str(text, "%Y-%m-%dT%H:%M%#z"));
    let at = match (exact, &words(text)[..]) {
        (Ok(exact), _) => exact.timestamp(),
        (_, [lead, rest @ ..]) if lead == "in" => now + seconds(rest).context(AT_FORMS)?,
        (_, words) => match seconds(words) {
            Some(wait) => now + wait,
            None => local_moment(words, now, zone).context(AT_FORMS)?,
        },
    };
    ensure!(
        at > now,
        "{} has passed: it is {} in {}",
        local_time(at, zone),
        local_time(now, zone),
        zone.0
    );
    ensure!(at - now <= LONGEST_WAIT, "that is over 100 years away");
    Ok(at)
}

fn local_moment(words: &[String], now: i64, zone: Zone) -> Option<i64> {
    let today = in_zone(now, zone).date_naive();
    let (day, time) = words.split_first()?;
    let (days, time): (Vec<NaiveDate>, _) =
        match (day.as_str(), NaiveDate::parse_and_remainder(day, "%Y-%m-%d")) {
            (_, Ok((date, ""))) => (vec![date], time_of_day(time)),
            (_, Ok((date, rest))) if time.is_empty() => {
                (vec![date], time_of_day(&[rest.strip_prefix('t')?.into()]))
            }
            ("today", _) => (vec![today], time_of_day(time)),
            ("tomorrow", _) => (vec![today.succ_opt()?], time_of_day(time)),
            _ => match day.parse::<Weekday>() {
                Ok(wanted) => (
                    today.iter_days().take(8).filter(|day| day.weekday() == wanted).collect(),
                    time_of_day(time),
                ),
                Err(_) => (today.iter_days().take(2).collect(), time_of_day(words)),
            },
        };
    let time = time?;
    let both_passes = |day: &NaiveDate| {
        let second = zone.0.from_local_datetime(&day.and_time(time)).latest();
        [instant_of(day.and_time(time), zone), second.map(|time| time.timestamp())]
    };
    let candidates: Vec<_> = days.iter().flat_map(both_passes).flatten().collect();
    candidates.iter().find(|at| **at > now).or(candidates.last()).copied()
}

fn recurrence(every: &str, at: Option<&str>, now: i64, zone: Zone) -> Result<Timing> {
    let all = words(every);
    let days: Vec<_> = all.iter().map_while(|word| cron_days(word)).collect();
    let time = match (&all[days.len()..], at) {
        ([], Some(at)) => time_of_day(&words(at)),
        (time, None) => time_of_day(time),
        _ => None,
    };
    if let Some(time) = time.filter(|time| !days.is_empty() && time.second() == 0) {
        let days = if days.iter().any(|days| days == "*") { "*".into() } else { days.join(",") };
        return Ok(Timing::Cron(format!("{} {} * * {days}", time.minute(), time.hour())));
    }
    let seconds = seconds(&all).context(EVERY_FORMS)?;
    ensure!(
        UNEVEN_UNITS.iter().all(|unit| seconds % unit != 0),
        "months and years differ in length; use `cron`"
    );
    let start = in_zone(now, zone).naive_local() + chrono::TimeDelta::seconds(seconds);
    let first = match at {
        Some(at) => moment(at, now, zone)?,
        None if seconds % 86_400 == 0 => instant_of(start, zone).context(EVERY_FORMS)?,
        None => now + seconds,
    };
    Ok(Timing::Every { seconds, first })
}

fn cron_days(word: &str) -> Option<String> {
    Some(match word.trim_end_matches('s') {
        "day" => "*".into(),
        "weekday" => "1-5".into(),
        "weekend" => "0,6".into(),
        day => day.parse::<Weekday>().ok()?.num_days_from_sunday().to_string(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Monday 4 January 2027, 13:00 in Berlin.
    const NOW: i64 = 1_799_064_000;
    const BERLIN: Zone = Zone(chrono_tz::Europe::Berlin);

    fn read(at: &str, every: &str, cron: &str) -> String {
        let given = [at, every, cron].map(|text| Some(text).filter(|text| !text.is_empty()));
        match Timing::from_speech(given, NOW, BERLIN) {
            Ok(timing) => {
                let timing = timing.unwrap();
                format!(
                    "{} {timing:?}",
                    local_time(timing.next_after(NOW, BERLIN).unwrap(), BERLIN)
                )
            }
            Err(error) => format!("{error:#}"),
        }
    }

    #[test]
    fn plain_speech_gives_the_time_that_was_meant_or_says_why_not() {
        for (at, every, cron, expected) in [
            ("tomorrow at 18:00", "", "", "Tue 5 Jan 2027 18:00"),
            ("Friday, 9:30 PM", "", "", "Fri 8 Jan 2027 21:30"),
            ("monday 12", "", "", "Mon 11 Jan 2027 12:00"),
            ("12am", "", "", "Tue 5 Jan 2027 00:00"),
            ("14:00", "", "", "Mon 4 Jan 2027 14:00"),
            ("in a minute", "", "", "Mon 4 Jan 2027 13:01"),
            ("in 1 hour and 30 minutes", "", "", "Mon 4 Jan 2027 14:30"),
            ("20m", "", "", "Mon 4 Jan 2027 13:20"),
            ("2027-07-01T08:00", "", "", "Thu 1 Jul 2027 08:00"),
            ("2027-07-01 08:00:05", "", "", "Thu 1 Jul 2027 08:00:05"),
            ("2027-07-01T08:00Z", "", "", "Thu 1 Jul 2027 10:00"),
            ("2027-07-01T08:00:00-04:00", "", "", "Thu 1 Jul 2027 14:00"),
            ("2027-03-28 02:30", "", "", "Sun 28 Mar 2027 03:00"),
            ("today 9:00", "", "", "has passed: it is Mon 4 Jan 2027 13:00 in Europe/Berlin"),
            ("2027-02-30 9:00", "", "", "`at` takes"),
            ("tomorrow", "", "", "`at` takes"),
            ("tomorrow 1 8", "", "", "`at` takes"),
            ("13pm", "", "", "`at` takes"),
            ("", "every weekday at 8", "", "Tue 5 Jan 2027 08:00 Cron(\"0 8 * * 1-5\")"),
            ("7:15", "Mondays and Thursdays", "", "Cron(\"15 7 * * 1,4\")"),
            ("", "day at noon", "", "Cron(\"0 12 * * *\")"),
            ("", "15 minutes", "", "13:15 Every { seconds: 900"),
            ("", "hour", "", "14:00 Every { seconds: 3600"),
            ("friday 9:00", "2 weeks", "", "Fri 8 Jan 2027 09:00 Every { seconds: 1209600"),
            ("", "weekday", "", "`every` takes"),
            ("", "0s", "", "`every` takes"),
            ("", "month", "", "use `cron`"),
            ("", "", "0 0 30 2 *", "never comes"),
            ("", "", "0 0 8 * * *", "five fields"),
            ("", "", "61 * * * *", "not a cron expression"),
            ("8:00", "", "0 8 * * *", "without"),
        ] {
            let found = read(at, every, cron);
            assert!(found.contains(expected), "{at:?} {every:?} {cron:?} gave {found}");
        }
    }

    #[test]
    fn any_words_give_a_time_to_come_or_an_error() {
        let mut rng = fastrand::Rng::with_seed(8);
        let pieces = [
            "in ",
            "tomorrow ",
            "sun ",
            "day ",
            "2027-10-31",
            "+262142-12-31 ",
            "T",
            "02:30",
            "9",
            "99999999999",
            "pm",
            " ",
            ":",
            "w",
            "h",
            "years",
            "-",
            "é",
            "* ",
            "/",
        ];
        let mut understood = 0;
        for _ in 0..20_000 {
            let mut text = |chance| {
                let text: String =
                    (0..rng.usize(1..6)).map(|_| rng.choice(pieces).unwrap()).collect();
                (rng.u8(..10) < chance).then_some(text)
            };
            let given = [text(6), text(4), text(1)];
            if let Ok(Some(timing)) =
                Timing::from_speech(given.each_ref().map(Option::as_deref), NOW, BERLIN)
            {
                let next = timing.next_after(NOW, BERLIN).unwrap();
                assert!(
                    next > NOW && timing.next_after(next, BERLIN).is_none_or(|later| later > next),
                    "{given:?}"
                );
                understood += 1;
            }
        }
        assert!(understood > 200, "{understood}");
    }
}
