//! Lets whoever runs a random test choose its length or its seed.

/// The number in the environment variable `name`, or `default` if that is not set.
pub fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} is not a number"));
    std::env::var(name).map_or(default, parse)
}
