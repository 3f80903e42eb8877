//! Formats quantities, tables and untrusted text for people to read.

use std::borrow::Cow;

/// Makes control characters visible, so that a file or a kernel cannot drive the terminal. Keeps newlines and tabs.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_bidi_control = |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let unsafe_char = |c: char| (c.is_control() && c != '\n' && c != '\t') || is_bidi_control(c);
    if !text.contains(unsafe_char) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if unsafe_char(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    Cow::Owned(shown)
}

/// Shortens the long lists of template arguments in any text. Each loses its innermost levels, until it fits.
pub fn abbreviate_templates(text: &str) -> String {
    const MAX_BYTES: usize = 80;
    const MAX_LEVELS: usize = 4;
    let nesting = |c| isize::from(c == '<') - isize::from(c == '>');
    let with_levels = |list: &str, levels: usize| {
        let mut depth = 0;
        let mut short = String::new();
        for c in list.chars() {
            let before = depth;
            depth += nesting(c);
            if before.min(depth) <= levels as isize {
                short.push(c);
                short.extend((depth > levels as isize).then_some('…'));
            }
        }
        short
    };
    let mut short = String::new();
    for mut rest in text.split_inclusive('\n') {
        while let Some(start) = find_template_list(rest) {
            let mut depth = 0;
            let closes = |c| {
                depth += nesting(c);
                depth == 0
            };
            let Some(length) = rest[start..].find(closes) else { break };
            let list = &rest[start..=start + length];
            let shorter = (0..=MAX_LEVELS).rev().map(|levels| with_levels(list, levels));
            short += &rest[..start];
            short.extend([list.to_owned()].into_iter().chain(shorter).find(|form| form.len() <= MAX_BYTES));
            rest = &rest[start + length + 1..];
        }
        short += rest;
    }
    short
}

/// Finds the first `<` that follows a name at once, and is no operator.
fn find_template_list(line: &str) -> Option<usize> {
    let opens = |three: &[u8]| {
        (three[0].is_ascii_alphanumeric() || three[0] == b'_')
            && three[1] == b'<'
            && !b" <=".contains(&three[2])
    };
    line.as_bytes().windows(3).position(opens).map(|before| before + 1)
}

/// Turns each carriage return that ends a line by itself into a line feed. Every byte keeps its offset.
pub fn with_line_feeds(text: &str) -> Cow<'_, str> {
    if text.split('\r').skip(1).all(|after| after.starts_with('\n')) {
        return Cow::Borrowed(text);
    }
    text.split("\r\n").map(|lines| lines.replace('\r', "\n")).collect::<Vec<_>>().join("\r\n").into()
}

/// Escapes a name from a user's file so that it is one component of a path. Different names stay different.
pub fn file_name(name: &str) -> String {
    let plain = |at: usize, c: char| c.is_alphanumeric() || "-_=+,".contains(c) || (c == '.' && at > 0);
    let escaped = |c: char| c.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect();
    name.char_indices().map(|(at, c)| if plain(at, c) { c.to_string() } else { escaped(c) }).collect()
}

/// Returns what follows the last `/` of a path.
pub fn base_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// Formats a number with three significant digits, but with every digit before the point and at most two after it.
pub fn significant(value: f64) -> String {
    let decimals = match value.abs() {
        size if size >= 99.95 => 0,
        size if size >= 9.995 => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

/// Formats a time in µs, ms or s.
pub fn microseconds(us: f64) -> String {
    match us {
        us if us >= 999_500.0 => format!("{} s", significant(us / 1e6)),
        us if us >= 999.5 => format!("{} ms", significant(us / 1e3)),
        us => format!("{} µs", significant(us)),
    }
}

/// Formats a size in binary units, such as `48 KiB`.
pub fn bytes(count: u64) -> String {
    let units = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match count.checked_ilog(1024).unwrap_or(0) {
        0 => format!("{count} B"),
        power => {
            let scale = 1u64 << (10 * power);
            let unit = units[power as usize - 1];
            if count.is_multiple_of(scale) {
                format!("{} {unit}", count / scale)
            } else {
                format!("{} {unit}", significant(count as f64 / scale as f64))
            }
        }
    }
}

/// Reads `512`, `48KiB` or `2 GiB`.
pub fn parse_bytes(text: &str) -> Result<u64, String> {
    let trimmed = text.trim();
    let (digits, unit) =
        trimmed.split_at(trimmed.find(|c: char| !c.is_ascii_digit()).unwrap_or(trimmed.len()));
    let power =
        ["", "KiB", "MiB", "GiB", "TiB"].iter().position(|known| known.eq_ignore_ascii_case(unit.trim()));
    let bytes =
        digits.parse::<u64>().ok().zip(power).and_then(|(count, power)| count.checked_mul(1 << (10 * power)));
    bytes.ok_or_else(|| {
        format!("`{text}` is no size: write a whole number of bytes, or as 48KiB, 200MiB or 2GiB")
    })
}

/// Formats a rate with a decimal prefix, such as `3.26 TB/s` for the unit `B/s`.
pub fn rate(per_second: f64, unit: &str) -> String {
    let prefixes = [(1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (scale, prefix) = prefixes.into_iter().find(|(scale, _)| per_second >= *scale).unwrap_or((1.0, ""));
    format!("{} {prefix}{unit}", significant(per_second / scale))
}

/// Lays rows out as lines, with columns two spaces apart.
pub fn columns<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    let width = |cell: &str| unicode_width::UnicodeWidthStr::width(&*printable(cell));
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| width(&row[column])).max().unwrap_or(0));
    let pad = |(cell, widest): (&String, usize)| {
        format!("{}{}", printable(cell), " ".repeat(widest + 2 - width(cell)))
    };
    rows.iter().map(|row| row.iter().zip(widths).map(pad).collect::<String>().trim_end().to_owned()).collect()
}

/// Formats a count with its noun, as in `1 block` and `2 blocks`.
pub fn counted(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_become_text() {
        assert_eq!(printable("a\x1b[2Jb\r\n\tc\u{9b}"), "a\\u{1b}[2Jb\n\tc\\u{9b}");
    }

    #[test]
    fn only_a_lone_carriage_return_becomes_a_line_feed() {
        assert_eq!(with_line_feeds("a\r\rb\r\nc\nd\r"), "a\n\nb\r\nc\nd\n");
    }

    #[test]
    fn only_long_template_arguments_are_abbreviated() {
        let long = "Int<128>, ".repeat(9);
        let comparison = format!("i < {long} > j, k<<<1, 1>>>(), f<g<1>>, a<b");
        assert_eq!(abbreviate_templates(&comparison), comparison);
        let shortened = abbreviate_templates(&format!("k<float, Shape<{long}>, 2>(int)\nf<{long}>"));
        assert_eq!(shortened, "k<float, Shape<…>, 2>(int)\nf<…>");
    }

    #[test]
    fn a_name_cannot_leave_its_folder() {
        assert_eq!(file_name("../a b/ü.x"), "%2E.%2Fa%20b%2Fü.x");
        assert_ne!(file_name("\u{2014}"), file_name(" 14"));
    }

    #[test]
    fn quantities_change_unit_before_they_gain_a_digit() {
        assert_eq!(microseconds(41.23), "41.2 µs");
        assert_eq!(microseconds(999.7), "1.00 ms");
        assert_eq!(bytes(49152), "48 KiB");
        assert_eq!(bytes(1536), "1.50 KiB");
        assert_eq!(rate(3.26e12, "B/s"), "3.26 TB/s");
    }
}
