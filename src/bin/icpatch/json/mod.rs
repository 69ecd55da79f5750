//! JSON text to heap values, and back, with nothing lost on the way.
//!
//! Numbers keep their digits, and strings keep half a surrogate pair (as the three bytes that UTF-8
//! would give it). Parser crates round the one or refuse the other, and PATH needs the same strings
//! and the same positions in its errors, so the reader is our own. Nothing here recurses.

mod decode;
mod read;
mod scan;
mod write;

pub use read::read_all;
pub use scan::Scanner;
pub use write::{write_line, write_string};
