//! Host ranges such as `gpu[01-04,07]`.

use super::{Invalid, MAX_NODES, Name, invalid, quoted};

const MAX_NAME_BYTES: usize = 253;

/// Every name that `pattern` stands for, in order. Leading zeros set the width.
pub fn expand_hosts(pattern: &str) -> Result<Vec<Name>, Invalid> {
    let refuse = |why: &str| invalid!("{} is not a node name or range: {why}", quoted(pattern));
    if pattern.len() > 4 * MAX_NAME_BYTES {
        return Err(refuse("it is too long; split it over several nodes"));
    }
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while let Some((prefix, tail)) = rest.split_once('[') {
        let (ranges, tail) = tail.split_once(']').ok_or_else(|| refuse("close the ["))?;
        let numbers = expand_ranges(ranges, MAX_NODES / names.len()).map_err(|why| refuse(&why))?;
        let numbered = |name: &String| {
            numbers.iter().map(|number| format!("{name}{prefix}{number}")).collect::<Vec<_>>()
        };
        names = names.iter().flat_map(numbered).collect();
        rest = tail;
    }
    let checked = |name: String| {
        let name = name + rest;
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if plain && name.len() <= MAX_NAME_BYTES && name.starts_with(char::is_alphanumeric) {
            Ok(Name::from(name.as_str()))
        } else {
            Err(refuse("use up to 253 letters, digits and -_. as in gpu[01-04]"))
        }
    };
    names.into_iter().map(checked).collect()
}

fn expand_ranges(ranges: &str, most: usize) -> Result<Vec<String>, String> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (low, high) = match (first.parse::<u64>(), last.parse::<u64>()) {
            (Ok(low), Ok(high)) if low <= high => (low, high),
            _ => return Err("write ranges from low to high, as in [01-04,07]".into()),
        };
        if high - low >= (most - numbers.len()) as u64 {
            return Err(format!("a cluster has at most {MAX_NODES} nodes"));
        }
        numbers.extend((low..=high).map(|n| format!("{n:0width$}", width = first.len())));
    }
    Ok(numbers)
}

/// Splits a list at its commas, but for those within brackets.
pub fn split_host_list(text: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    text.split(move |letter| {
        inside = letter == '[' || (inside && letter != ']');
        letter == ',' && !inside
    })
}

/// Names and ranges, with commas between them.
pub fn list_of_hosts(text: &str) -> Result<Vec<Name>, Invalid> {
    let mut names = Vec::new();
    for part in split_host_list(text) {
        names.extend(expand_hosts(part)?);
        if names.len() > MAX_NODES {
            return Err(invalid!("{} is too long: name at most {MAX_NODES} nodes", quoted(text)));
        }
    }
    Ok(names)
}

/// The shortest that [`list_of_hosts`] reads back in the same order.
pub fn compress_hosts<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let split =
        |name: &'a str| name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    let names: Vec<_> = names.into_iter().map(split).collect();
    let follows = |a: &(&str, &str), b: &(&str, &str)| {
        a.1.parse::<u32>()
            .is_ok_and(|number| format!("{:01$}", u64::from(number) + 1, a.1.len()) == b.1)
    };
    let family = |names: &[(&str, &str)]| {
        let range = |run: &[(&str, &str)]| match run {
            [first, .., last] => format!("{}-{}", first.1, last.1),
            _ => run[0].1.into(),
        };
        let ranges = names.chunk_by(follows).map(range).collect::<Vec<_>>().join(",");
        if names.len() > 1 {
            format!("{}[{ranges}]", names[0].0)
        } else {
            format!("{}{ranges}", names[0].0)
        }
    };
    let numbered = |digits: &str| digits.parse::<u32>().is_ok();
    let families = names.chunk_by(|a, b| a.0 == b.0 && numbered(a.1) && numbered(b.1));
    families.map(family).collect::<Vec<_>>().join(",")
}

pub fn one_host(text: &str) -> Result<Name, Invalid> {
    let [name] = expand_hosts(text)?
        .try_into()
        .map_err(|_| invalid!("an agent serves one node: name one"))?;
    Ok(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_width_and_multiply() {
        let names = expand_hosts("r[1-2]n[09-10,7]").unwrap();
        let names: Vec<_> = names.iter().map(Name::as_str).collect();
        assert_eq!(names, ["r1n09", "r1n10", "r1n7", "r2n09", "r2n10", "r2n7"]);
    }

    #[test]
    fn a_list_is_written_as_it_is_read() {
        for text in ["n[01-03,07],m5,login,login", "n[9-11,2]", "a"] {
            assert_eq!(compress_hosts(list_of_hosts(text).unwrap().iter().map(Name::as_str)), text);
        }
    }

    #[test]
    fn huge_reversed_and_odd_names_are_refused() {
        for bad in ["n[1-1000000000]", "n[1-999]x[1-999]", "n[4-1]", "n[1", "../x", "", "a b"] {
            assert!(expand_hosts(bad).is_err(), "{bad}");
        }
    }
}
