//! Figures in a few characters.

/// Three significant digits and a prefix, in steps of `base`.
fn scaled(value: f64, base: f64, prefixes: &[&str]) -> String {
    // From 999.5 on, rounding would give a fourth digit.
    let power = (0..prefixes.len() - 1).take_while(|&power| value / base.powi(power as i32) >= 999.5).count();
    let value = value / base.powi(power as i32);
    let decimals = if power == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    let digits = format!("{value:.decimals$}");
    let digits = if decimals > 0 { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits };
    format!("{digits}{}", prefixes[power])
}

pub fn count(value: f64) -> String {
    scaled(value, 1000.0, &["", "k", "M", "G", "T"])
}

pub fn several(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn size(bytes: f64) -> String {
    scaled(bytes, 1024.0, &["B", "KB", "MB", "GB", "TB"])
}

pub fn time(micros: f64) -> String {
    if (0.01..10.0).contains(&micros) { format!("{micros:.1}µs") } else { scaled(micros, 1000.0, &["µs", "ms", "s"]) }
}

/// `part` as a share of `whole`.
pub fn percent(part: f64, whole: f64) -> String {
    match 100.0 * part / whole {
        _ if whole == 0.0 => "-".into(),
        percent @ (0.05..9.95 | 99.0..99.95) => format!("{percent:.1}%"),
        percent => format!("{percent:.0}%"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_figure_has_more_than_three_digits() {
        assert_eq!([0.0, 999.4, 999.6, 12_340.0, 2e6].map(count), ["0", "999", "1k", "12.3k", "2M"]);
        assert_eq!([1000.0, 65_536.0].map(size), ["0.98KB", "64KB"]);
        assert_eq!([0.0, 0.012, 0.5, 0.994, 1.0].map(|it| percent(it, 1.0)), ["0%", "1.2%", "50%", "99.4%", "100%"]);
    }
}
