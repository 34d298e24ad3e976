//! Reads times as people and models write them.

use anyhow::{Context, Result, bail, ensure};
use chrono::{
    DateTime, Datelike, Days, Month, Months, NaiveDate, NaiveTime, TimeZone, Timelike, Weekday,
};

use super::timing::{Timing, in_zone, instant_of, local_time, parse_cron};
use crate::config::Zone;

const MAX_BYTES: usize = 200;
const LONGEST_WAIT: i64 = 100 * 365 * 86_400;
const AT_FORMS: &str =
    "`at` takes a local time such as \"2027-03-01 18:00\", \"tomorrow 18:00\" or \"in 20 minutes\"";
const EVERY_FORMS: &str = "`every` takes an interval such as \"15 minutes\", or days and a time such as \
    \"weekday at 8:00\". Use `cron` for anything else";

impl Timing {
    /// `None` if all three are. With `every` or `cron`, there is no slot before `at`.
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
            (_, None, Some(cron)) => {
                let from = at.map_or(Ok(0), |at| start(at, now, zone))?;
                parse_cron(cron)
                    .map(|_| Self::Cron { expression: crate::text::one_line(cron), from })?
            }
            _ => bail!("give `cron` or `every`, not both"),
        };
        ensure!(timing.next_after(now, zone).is_some(), "that date never comes");
        Ok(Some(timing))
    }
}

fn words(text: &str) -> Vec<String> {
    let text = text.to_lowercase().replace(", ", " ");
    let is_filler =
        |word: &&str| ["at", "on", "every", "and", "this", "next", "o'clock"].contains(word);
    let words = text.split_whitespace().filter(|word| !is_filler(word));
    words.map(|word| if ["a", "an", "one"].contains(&word) { "1" } else { word }.into()).collect()
}

fn seconds(words: &[String]) -> Option<i64> {
    let text = match words {
        [unit] if unit.starts_with(char::is_alphabetic) => {
            format!("1{}", unit.replace("daily", "day").trim_end_matches("ly"))
        }
        _ => words.join(" "),
    };
    // humantime reads "1 5 hours" as fifteen.
    let is_number = |word: &String| word.starts_with(|c: char| c.is_ascii_digit());
    let is_split =
        words.windows(2).any(|pair| pair[0].parse::<f64>().is_ok() && is_number(&pair[1]));
    let seconds = humantime::parse_duration(&text).ok()?.as_secs().try_into().ok()?;
    let is_uneven = text.contains("mon") || text.contains('y') && !text.contains("day");
    (!is_split && !is_uneven && (1..=LONGEST_WAIT).contains(&seconds)).then_some(seconds)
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
    let all = words(text);
    let from = match is_next(text) {
        true => instant_of(
            in_zone(now, zone).date_naive().and_hms_opt(23, 59, 59).context(AT_FORMS)?,
            zone,
        ),
        false => Some(now),
    };
    let at = match (exact, &all[..]) {
        (Ok(exact), _) => exact.timestamp(),
        (_, [lead, wait @ ..]) if lead == "in" => {
            let by_calendar = days_ahead(wait, in_zone(now, zone).date_naive())
                .and_then(|_| local_moment(wait, now, zone));
            by_calendar.or_else(|| Some(now + seconds(wait)?)).context(AT_FORMS)?
        }
        (_, words) => local_moment(words, from.unwrap_or(now), zone)
            .or_else(|| Some(now + seconds(words).filter(|_| from == Some(now))?))
            .context(AT_FORMS)?,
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

/// A start can be a whole day, today included.
fn start(text: &str, now: i64, zone: Zone) -> Result<i64> {
    let (all, today) = (words(text), in_zone(now, zone).date_naive());
    let all = all.strip_prefix(&["in".into()]).unwrap_or(&all);
    let day = match (days_ahead(all, today), days(all, today)) {
        (Some((day, [])), _) => Some(day),
        (_, Some((days, []))) => {
            days.into_iter().find(|day| *day > today || (*day == today && !is_next(text)))
        }
        _ => None,
    };
    day.and_then(|day| instant_of(day.into(), zone)).map_or_else(|| moment(text, now, zone), Ok)
}

/// "Next Monday", said on a Monday, is not today.
fn is_next(text: &str) -> bool {
    text.to_lowercase().starts_with("next ")
}

/// The days that the first words can mean, earliest first, and the words after them.
fn days(words: &[String], today: NaiveDate) -> Option<(Vec<NaiveDate>, &[String])> {
    let [first, rest @ ..] = words else { return None };
    let number = |word: &str| word.trim_end_matches(char::is_alphabetic).parse::<u32>().ok();
    let month = |word: &str| word.parse::<Month>().ok().map(|month| month.number_from_month());
    let date = rest
        .first()
        .and_then(|second| month(first).zip(number(second)).or(month(second).zip(number(first))));
    if let Some((month, day)) = date {
        let year = rest.get(1).filter(|year| year.len() == 4).and_then(|year| year.parse().ok());
        let years = year.map_or(today.year()..=today.year() + 4, |year| year..=year);
        let days = years.filter_map(|year| NaiveDate::from_ymd_opt(year, month, day));
        return Some((days.collect(), &rest[1 + usize::from(year.is_some())..]));
    }
    Some(match (first.as_str(), first.parse::<Weekday>(), first.parse::<NaiveDate>()) {
        ("today" | "tonight", ..) => (vec![today], rest),
        ("tomorrow", ..) => (vec![today.succ_opt()?], rest),
        (_, Ok(wanted), _) => {
            (today.iter_days().take(8).filter(|day| day.weekday() == wanted).collect(), rest)
        }
        (.., Ok(date)) => (vec![date], rest),
        _ => (today.iter_days().take(2).collect(), words),
    })
}

/// Such as "3 days", by the calendar.
fn days_ahead(words: &[String], today: NaiveDate) -> Option<(NaiveDate, &[String])> {
    let [count, unit, rest @ ..] = words else { return None };
    let count = count.parse::<u16>().ok().map(u32::from)?;
    let day = match unit.trim_end_matches('s') {
        "day" => today.checked_add_days(Days::new(count.into())),
        "week" => today.checked_add_days(Days::new((7 * count).into())),
        "month" => today.checked_add_months(Months::new(count)),
        "year" => today.checked_add_months(Months::new(12 * count)),
        _ => None,
    };
    Some((day?, rest))
}

fn local_moment(words: &[String], now: i64, zone: Zone) -> Option<i64> {
    let local = in_zone(now, zone).naive_local();
    let is_iso =
        |word: &String| word.starts_with(|c: char| c.is_ascii_digit()) && word.contains('-');
    let words: Vec<String> = match words {
        [word] if is_iso(word) => word.split('t').map(String::from).collect(),
        _ => words.into(),
    };
    let (days, time) = match days_ahead(&words, local.date()) {
        Some((day, [])) => (vec![day], local.time()),
        Some((day, time)) => (vec![day], time_of_day(time)?),
        None => {
            let (days, time) = days(&words, local.date())?;
            // "Friday at midnight" can be either end of that day.
            if time.len() < words.len() && time == ["midnight"] {
                return None;
            }
            let is_tonight = words[0] == "tonight";
            (days, time_in_part_of_day(time, is_tonight)?)
        }
    };
    let both_passes = |day: &NaiveDate| {
        let second = zone.0.from_local_datetime(&day.and_time(time)).latest();
        [instant_of(day.and_time(time), zone), second.map(|time| time.timestamp())]
    };
    let candidates: Vec<_> = days.iter().flat_map(both_passes).flatten().collect();
    candidates.iter().find(|at| **at > now).or(candidates.last()).copied()
}

/// "Evening at 8" is 20:00.
fn time_in_part_of_day(words: &[String], is_evening: bool) -> Option<NaiveTime> {
    let (part, words) =
        match words.split_first().map(|(part, rest)| (part.trim_end_matches('s'), rest)) {
            Some((part @ ("morning" | "afternoon" | "evening"), rest)) => (part, rest),
            _ => (if is_evening { "evening" } else { "" }, words),
        };
    let (time, is_am) = (time_of_day(words)?, words.concat().ends_with("am"));
    match (part, time.hour()) {
        ("" | "morning", _) => Some(time),
        // After midnight, it would be another day.
        ("evening", 0..4 | 12) | (_, 0) => None,
        (_, hour @ ..12) => time.with_hour(hour + 12).filter(|_| !is_am),
        _ => Some(time),
    }
}

fn recurrence(every: &str, at: Option<&str>, now: i64, zone: Zone) -> Result<Timing> {
    let all = words(&every.replace(',', ", "));
    let mut days: Vec<_> = all.iter().map_while(|word| cron_days(word)).collect();
    let (time, from) = match (&all[days.len()..], at) {
        ([], Some(at)) if !days.is_empty() => match time_of_day(&words(at)) {
            Some(time) => (Some(time), 0),
            None => moment(at, now, zone)
                .map(|from| (Some(in_zone(from, zone).time()), from - from % 60))?,
        },
        (time, _) => match time_in_part_of_day(time, false)
            .filter(|_| !days.is_empty() || time_of_day(time).is_none())
        {
            Some(time) => (Some(time), at.map_or(Ok(0), |at| start(at, now, zone))?),
            None => (None, 0),
        },
    };
    if let Some(time) = time {
        if days.is_empty() || days.iter().any(|days| days == "*") {
            days = vec!["*".into()];
        }
        return Ok(Timing::Cron {
            expression: format!("{} {} * * {}", time.minute(), time.hour(), days.join(",")),
            from,
        });
    }
    let (interval, at) = match (every.split_once(" at "), at) {
        (Some((interval, time)), None)
            if time_of_day(&words(time)).is_some() && seconds(&words(interval)) >= Some(86_400) =>
        {
            (interval, Some(time))
        }
        (Some(_), _) => bail!(EVERY_FORMS),
        (None, at) => (every, at),
    };
    let seconds = seconds(&words(interval)).context(EVERY_FORMS)?;
    let by_the_clock = in_zone(now, zone).naive_local() + chrono::TimeDelta::seconds(seconds);
    let first = match at {
        Some(at) => moment(at, now, zone)?,
        None if seconds % 86_400 == 0 => instant_of(by_the_clock, zone).context(EVERY_FORMS)?,
        None => now + seconds,
    };
    Ok(Timing::Every { seconds, first })
}

fn cron_days(word: &str) -> Option<String> {
    let number = |day: &str| day.parse::<Weekday>().ok().map(|day| day.num_days_from_sunday());
    Some(match word.trim_end_matches('s') {
        "day" | "daily" => "*".into(),
        "weekday" => "1-5".into(),
        "weekend" => "0,6".into(),
        day => match day.split_once('-').map(|(from, to)| (number(from), number(to))) {
            Some((Some(from), Some(to))) if from < to => format!("{from}-{to}"),
            _ => number(day)?.to_string(),
        },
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
                    "{} {}",
                    local_time(timing.next_after(NOW, BERLIN).unwrap(), BERLIN),
                    timing.describe("", BERLIN)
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
            ("in 6 months", "", "", "Sun 4 Jul 2027 13:00"),
            ("in 120 days", "", "", "Tue 4 May 2027 13:00"),
            ("in 3 days at 9:00", "", "", "Thu 7 Jan 2027 09:00"),
            ("in 1 day 2 hours", "", "", "Tue 5 Jan 2027 15:00"),
            ("in 1,5 hours", "", "", "`at` takes"),
            ("in 1 5 hours", "", "", "`at` takes"),
            ("in 1month", "", "", "`at` takes"),
            ("in 5", "", "", "`at` takes"),
            ("tonight at 8", "", "", "Mon 4 Jan 2027 20:00"),
            ("tomorrow evening at 7", "", "", "Tue 5 Jan 2027 19:00"),
            ("next monday 2pm", "", "", "Mon 11 Jan 2027 14:00"),
            ("Jan 2nd 9:00", "", "", "Sun 2 Jan 2028 09:00"),
            ("15 March 2029, 9:00", "", "", "Thu 15 Mar 2029 09:00"),
            ("", "daily at 8:00", "", "every day at 08:00"),
            ("", "mon-fri at 8", "", "every weekday at 08:00"),
            ("", "evening at 7", "", "every day at 19:00"),
            ("", "hourly", "", "14:00 every 1h"),
            ("", "2 days at 8", "", "Tue 5 Jan 2027 08:00 every 2 days at 08:00"),
            ("", "2 days at 8h", "", "`every` takes"),
            ("", "hour at 15", "", "`every` takes"),
            ("tomorrow evening at midnight", "", "", "`at` takes"),
            ("tonight at 5am", "", "", "`at` takes"),
            ("friday at midnight", "", "", "`at` takes"),
            ("4 January", "day at 18:00", "", "Mon 4 Jan 2027 18:00"),
            ("monday", "weekday at 18:00", "", "Mon 4 Jan 2027 18:00"),
            ("in 2 days", "day at 8", "", "Wed 6 Jan 2027 08:00"),
            ("in 330 seconds", "day", "", "Mon 4 Jan 2027 13:05"),
            ("", "8", "", "`every` takes"),
            ("2027-02-01", "weekday at 8", "", "Mon 1 Feb 2027 08:00 every weekday"),
            ("2027-02-06 08:00", "weekday", "", "Mon 8 Feb 2027 08:00 every weekday"),
            ("2027-02-01", "", "0 8 * * *", "Mon 1 Feb 2027 08:00"),
            ("", "every weekday at 8", "", "Tue 5 Jan 2027 08:00 every weekday at 08:00"),
            ("7:15", "Mondays and Thursdays", "", "15 7 * * 1,4"),
            ("", "day at noon", "", "every day at 12:00"),
            ("", "15 minutes", "", "13:15 every 15m"),
            ("", "hour", "", "14:00 every 1h"),
            ("friday 9:00", "2 weeks", "", "Fri 8 Jan 2027 09:00 every 14 days"),
            ("", "weekday", "", "`every` takes"),
            ("", "0s", "", "`every` takes"),
            ("", "month", "", "Use `cron`"),
            ("", "", "0 0 30 2 *", "never comes"),
            ("", "", "0 0 8 * * *", "five fields"),
            ("", "", "61 * * * *", "not a cron expression"),
            ("", "1h", "0 8 * * *", "not both"),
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
