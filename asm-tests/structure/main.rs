//! The shape of the library's source, as docs/architecture.md describes it.

mod cells_alone;
mod imports;
mod manual;

#[test]
fn the_program_for_builds_without_the_native_part_runs_with_it_too() {
    cells_alone::main();
}
