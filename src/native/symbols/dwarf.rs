//! A block as its functions, with each of their sites as a call that was inlined.
//!
//! ELF's symbols cannot nest: after a site, gdb would no longer know which function it is in.

#![forbid(unsafe_code)]

use std::ops::Range;

use gimli::write::{Address, AttributeValue, DwarfUnit, EndianVec, Sections, Unit, UnitEntryId};
use gimli::{Encoding, Format, LittleEndian};

use super::Symbol;

/// The name and the bytes of each section that describes the `functions` that fill `block`.
pub(super) fn sections(
    block: &Range<usize>,
    functions: &[Symbol],
    sites: &[Symbol],
) -> gimli::write::Result<[(&'static str, Vec<u8>); 2]> {
    let describe = |unit: &mut Unit, id: UnitEntryId, symbol: &Symbol| {
        let (entry, start) = (unit.get_mut(id), (block.start + symbol.range.start) as u64);
        entry.set(gimli::DW_AT_name, AttributeValue::String(symbol.name.clone().into()));
        entry.set(gimli::DW_AT_low_pc, AttributeValue::Address(Address::Constant(start)));
        entry.set(gimli::DW_AT_high_pc, AttributeValue::Udata(symbol.range.len() as u64));
    };
    let mut dwarf =
        DwarfUnit::new(Encoding { address_size: 8, format: Format::Dwarf32, version: 4 });
    let (root, unit) = (dwarf.unit.root(), &mut dwarf.unit);
    describe(unit, root, &Symbol { range: 0..block.len(), ..functions[0].clone() });
    for function in functions {
        let outer = unit.add(root, gimli::DW_TAG_subprogram);
        describe(unit, outer, function);
        unit.get_mut(outer).set(gimli::DW_AT_external, AttributeValue::Flag(true));
        for site in function.own(sites) {
            let inner = unit.add(outer, gimli::DW_TAG_inlined_subroutine);
            describe(unit, inner, site);
            // gdb takes a call that is made nowhere for a mere scope. Zero is unknown.
            unit.get_mut(inner).set(gimli::DW_AT_call_file, AttributeValue::Udata(0));
            unit.get_mut(inner).set(gimli::DW_AT_call_line, AttributeValue::Udata(0));
        }
    }

    let mut sections = Sections::new(EndianVec::new(LittleEndian));
    dwarf.write(&mut sections)?;
    Ok([
        (".debug_abbrev", sections.debug_abbrev.0.into_vec()),
        (".debug_info", sections.debug_info.0.into_vec()),
    ])
}
