//! Sites in machine code, and the code that they call.

mod methods;
mod site;

pub use site::{form, frame};
