//! Programs that were written against a release, and must pass unchanged for as long as its API is
//! kept. `.ci/api` holds them against `SHA256SUMS`.

// A later formatter or lint must not force an edit, so both are turned off from outside.
#[rustfmt::skip]
#[allow(warnings, clippy::all, clippy::pedantic, clippy::nursery, clippy::restriction)]
mod v0_1_0;
#[rustfmt::skip]
#[allow(warnings, clippy::all, clippy::pedantic, clippy::nursery, clippy::restriction)]
mod v0_2_0;
