//! Kubernetes' quantities, such as `500m`, `1536Mi` and `1e9`.

/// A quantity in thousandths of its unit.
pub type Thousandths = u128;

/// Rounds up, as Kubernetes does. Absent for text that is no quantity, and for a negative or vast one.
pub fn parse(text: &str) -> Option<Thousandths> {
    let text = text.trim_start_matches('+');
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, suffix) = text.split_at(digits);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mantissa: u128 = format!("{whole}{fraction}").parse().ok()?;

    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().position(|&unit| unit == suffix);
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    let (power_of_two, power_of_ten) = match (binary, decimal.iter().position(|&it| it == suffix)) {
        (Some(place), _) => (10 * (place + 1), 0),
        (_, Some(place)) => (0, 3 * place as i32 - 9),
        _ => (0, suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into()),
    };
    let scaled = mantissa.checked_mul(1 << power_of_two)?;
    let exponent = power_of_ten + 3 - i32::try_from(fraction.len()).ok()?;
    let factor = 10u128.checked_pow(exponent.unsigned_abs())?;
    if exponent < 0 { Some(scaled.div_ceil(factor)) } else { scaled.checked_mul(factor) }
}

#[test]
fn every_form_that_the_api_server_writes_is_read_exactly() {
    let cases = [
        ("0", 0),
        ("2", 2_000),
        ("500m", 500),
        ("0.1", 100),
        ("1n", 1),
        ("1k", 1_000_000),
        ("1e9", 1_000_000_000_000),
        ("1E", 10u128.pow(21)),
        ("1E3", 1_000_000),
        ("1536Mi", (1536 << 20) * 1000),
        ("1.5Gi", (1536 << 20) * 1000),
    ];
    for (text, expected) in cases {
        assert_eq!(parse(text), Some(expected), "{text}");
    }
    for text in ["", "-1", "Gi", "1GB", "1.2.3", "1e99"] {
        assert_eq!(parse(text), None, "{text}");
    }
}
