//! The handles of machine code, which a build without the native part leaves out.

mod calls;
mod functions;
mod space;
mod template;

pub use calls::ReturnSite;
pub use space::CodeSpace;
pub use template::{Sites, Template};
