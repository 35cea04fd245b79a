//! The types by which jobs ask for NVIDIA's products.

use crate::model::Label;

/// Words of a card's name that do not tell one model from another.
const BRANDS: [&str; 4] = ["nvidia", "geforce", "tesla", "quadro"];

/// The words up to the model's number, and a following `Ti`, `Super` or `Ada`.
pub fn gpu_type(product: &str) -> Label {
    let lower = product.to_ascii_lowercase();
    let words = lower.split(|c: char| !c.is_ascii_alphanumeric());
    let mut words = words.filter(|word| !word.is_empty() && !BRANDS.contains(word));
    let mut short = String::new();
    while !short.contains(|c: char| c.is_ascii_digit())
        && let Some(word) = words.next()
    {
        short.push_str(word);
    }
    short.extend(words.take_while(|word| ["ti", "super", "ada"].contains(word)));
    short.parse().unwrap_or(Label::literal("gpu"))
}

/// Reads as `a100_1g.5gb`, as it usually does under Slurm. `product` is the instance's own name, which
/// ends in its profile.
pub fn mig_type(of_card: &Label, product: &str) -> Label {
    let profile = product.rsplit_once("MIG ").map_or("mig", |(_, profile)| profile);
    format!("{of_card}_{}", profile.replace('+', "_")).parse().unwrap_or(Label::literal("mig"))
}

pub fn is_display_adapter(product: &str) -> bool {
    product.split_whitespace().any(|word| word == "Display")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn product_names_become_short_types() {
        let cases = [
            ("NVIDIA A100-SXM4-80GB", "a100"),
            ("NVIDIA H100 80GB HBM3", "h100"),
            ("Tesla T4", "t4"),
            ("NVIDIA GeForce RTX 4090", "rtx4090"),
            ("NVIDIA GeForce RTX 4070 Ti SUPER", "rtx4070tisuper"),
            ("NVIDIA RTX 6000 Ada Generation", "rtx6000ada"),
            ("NVIDIA TITAN V", "titanv"),
            ("", "gpu"),
        ];
        for (product, short) in cases {
            assert_eq!(&*gpu_type(product), short);
        }
        let instance = mig_type(&gpu_type("NVIDIA A100"), "NVIDIA A100-SXM4-40GB MIG 1g.5gb+me");
        assert_eq!(&*instance, "a100_1g.5gb_me");
    }
}
