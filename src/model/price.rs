//! What tokens cost.

use super::Usage;
use crate::config::{ModelSpec, Price};

/// List prices in January 2027, in US dollars for a million tokens: input, cached input, output.
const LIST: [(&[&str], [f64; 3]); 13] = [
    (&["gpt-6.3-astra", "gpt-6.2-astra"], [8.0, 0.4, 40.0]),
    (&["gpt-6.2-sol", "gpt-6.1-sol"], [2.0, 0.1, 10.0]),
    (&["gpt-6.1-terra"], [1.0, 0.05, 5.0]),
    (&["gpt-6-luna"], [0.1, 0.01, 0.5]),
    (&["gpt-5.4"], [2.5, 0.25, 15.0]),
    (&["claude-fable-5-2"], [8.0, 0.2, 40.0]),
    (&["claude-opus-5-6", "claude-opus-5-5"], [4.0, 0.2, 20.0]),
    (&["claude-sonnet-5-6", "claude-sonnet-5-5"], [2.0, 0.1, 10.0]),
    (&["claude-haiku-5-5"], [0.1, 0.01, 0.5]),
    (&["gemini-4-carbon"], [4.0, 0.2, 20.0]),
    (&["gemini-4-hydrogen"], [1.5, 0.075, 7.5]),
    (&["deepseek-flash"], [0.3, 0.006, 1.2]),
    (&["deepseek-v4-pro"], [1.32, 0.044, 3.96]),
];
/// Providers that report writes to their cache charge this much more for them.
const WRITE_SURCHARGE: f64 = 0.25;

/// A list price holds only at the provider's own server.
pub fn of(model: &ModelSpec) -> Option<Price> {
    model.settings.price.or_else(|| {
        model.provider()?;
        let (_, [input, cached, output]) =
            *LIST.iter().find(|(names, _)| names.contains(&model.name.as_str()))?;
        Some(Price { input, cached: Some(cached), output })
    })
}

pub fn dollars(usage: &Usage, price: Price) -> f64 {
    let uncached =
        f64::from(usage.input - usage.cached) + f64::from(usage.written) * WRITE_SURCHARGE;
    let cached = f64::from(usage.cached) * price.cached.unwrap_or(price.input);
    (uncached * price.input + cached + f64::from(usage.output) * price.output) / 1e6
}
