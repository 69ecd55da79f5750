//! Tells whether a host has a write barrier, so that one which has none pays nothing at a store.
//!
//! Rust cannot ask whether a method is a trait's default. So the default `Host::write_barrier` is put
//! in a section of its own, whose bounds the linker gives us. Should a linker put it elsewhere, stores
//! would call the default, which does nothing.

/// Whether `barrier` is the address of a default `Host::write_barrier`.
pub(crate) fn is_default(barrier: *const ()) -> bool {
    unsafe extern "C" {
        static __start_icpatch_no_barrier: u8;
        static __stop_icpatch_no_barrier: u8;
    }
    /// The section has to exist, even if every host has a barrier.
    #[unsafe(link_section = "icpatch_no_barrier")]
    fn anchor() {}

    std::hint::black_box(anchor as fn());
    (&raw const __start_icpatch_no_barrier..&raw const __stop_icpatch_no_barrier)
        .contains(&barrier.cast())
}
