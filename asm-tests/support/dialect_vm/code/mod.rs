//! Sites in machine code, and the code that they call.

mod calls;
mod site;
mod targets;
