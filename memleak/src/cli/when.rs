//! Times on the command line.

use jiff::civil::Time;
use jiff::{Timestamp, ZonedDateTime};
use memleak_report::units;

/// How long ago, a date and time, or the last time that the clock showed a time of day.
pub fn parse(text: &str) -> Result<Timestamp, &'static str> {
    as_of(text.trim(), &ZonedDateTime::now()).ok_or(
        "expected a duration, such as 24h or 7d, or a time, such as 03:00, 2026-12-25 or \
         2026-12-25T04:00Z",
    )
}

fn as_of(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    // Reports print a time with the name of the local zone.
    let text = text.strip_suffix(&now.strftime(" %Z").to_string()).unwrap_or(text);
    let local = || now.time_zone().to_timestamp(text.parse().ok()?).ok();
    let of_day = || {
        let time = ["%H:%M:%S", "%H:%M"].iter().find_map(|it| Time::strptime(it, text).ok())?;
        let day = if time <= now.time() { now.date() } else { now.date().yesterday().ok()? };
        now.time_zone().to_timestamp(day.to_datetime(time)).ok()
    };
    (units::parse_duration(text).ok())
        .map(|ago| now.timestamp().checked_sub(ago).unwrap_or(Timestamp::MIN))
        .or_else(|| text.parse().ok())
        .or_else(local)
        .or_else(of_day)
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    #[test]
    fn a_time_is_an_age_a_date_or_a_time_of_day() {
        let now: Timestamp = "2026-12-25T07:00Z".parse().unwrap();
        let now = now.to_zoned_datetime(TimeZone::posix("CET-1").unwrap());
        for (text, time) in [
            ("2h", "2026-12-25T05:00Z"),
            ("2026-12-25T05:00+01:00", "2026-12-25T04:00Z"),
            ("2026-12-25", "2026-12-24T23:00Z"),
            ("2026-12-25 03:02:11 CET", "2026-12-25T02:02:11Z"),
            ("3:00", "2026-12-25T02:00Z"),
            ("23:30:05", "2026-12-24T22:30:05Z"),
        ] {
            assert_eq!(as_of(text, &now), Some(time.parse().unwrap()), "{text}");
        }
        assert_eq!(["yesterday", "25:00", ""].map(|text| as_of(text, &now)), [None; 3]);
    }
}
