//! The Gregorian calendar, extended to all years. Days count from 2000-01-01, and the year 0 is 1 BC.

pub(super) const MICROSECONDS_PER_SECOND: i64 = 1_000_000;
pub(super) const SECONDS_PER_DAY: i64 = 86_400;
pub(super) const MICROSECONDS_PER_DAY: i64 = SECONDS_PER_DAY * MICROSECONDS_PER_SECOND;
/// Dates and weekdays repeat after 400 years.
pub(super) const DAYS_PER_ERA: i64 = 146_097;
pub(super) const UNIX_SECONDS_AT_2000: i64 = 946_684_800;
/// 4714-11-24 BC, the first Julian day.
pub(super) const FIRST_DAY: i32 = -2_451_545;
/// Counting from 2000-03-01 puts each leap day at the end of its year.
const FIRST_OF_MARCH: i64 = 60;

/// A day's year, month and day of the month.
#[inline]
pub(super) fn civil_date(days: i32) -> (i32, u32, u32) {
    let days = i64::from(days) - FIRST_OF_MARCH;
    let (era, day) = (days.div_euclid(DAYS_PER_ERA) as i32, days.rem_euclid(DAYS_PER_ERA) as u32);
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    (2000 + era * 400 + (year + month / 10) as i32, (month + 2) % 12 + 1, day - (153 * month + 2) / 5 + 1)
}

/// The first day of a month. Month 13 is the next January.
pub(super) fn month_start(year: i32, month: u32) -> i64 {
    let years = i64::from(year) - 2000 - i64::from(month <= 2);
    let leap_days = years.div_euclid(4) - years.div_euclid(100) + years.div_euclid(400);
    FIRST_OF_MARCH + 365 * years + leap_days + i64::from((153 * ((month + 9) % 12) + 2) / 5)
}

/// 0 is Sunday.
pub(super) fn weekday(days: i64) -> i64 {
    (days + 6).rem_euclid(7)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_months_start_is_its_first_day() {
        for year in (-4713..2500).chain([294_276, 5_874_897]) {
            for month in 1..=12 {
                assert_eq!(civil_date(month_start(year, month) as i32), (year, month, 1));
            }
            assert_eq!(month_start(year, 13), month_start(year + 1, 1));
        }
    }
}
