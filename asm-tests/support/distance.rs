//! How far the VM's own executable memory is from the cache's.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distance {
    /// Within a rel32.
    Near,
    /// More than 4 GiB away.
    Far,
}
