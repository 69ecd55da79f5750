//! The small ELF file that describes one block to a debugger.

#![forbid(unsafe_code)]

use std::ops::Range;

use object::write::elf::{FileHeader, SectionHeader, Sym, Writer};
use object::{Endianness, elf};

use super::Symbol;

/// The index of `.text`, which comes first after the null section.
const TEXT: u32 = 1;

/// An image with `symbols` at their addresses in `block`, and named sections of `data`. It holds no
/// code: the debugger reads the live bytes, and so shows every patch.
pub(super) fn image(
    block: &Range<usize>,
    symbols: &[Symbol],
    data: &[(&str, Vec<u8>)],
) -> object::write::Result<Vec<u8>> {
    let mut image: Vec<u8> = Vec::new();
    let mut writer = Writer::new_single_phase(Endianness::Little, true, &mut image);
    let header =
        FileHeader { e_type: elf::ET_EXEC, e_machine: elf::EM_X86_64, ..FileHeader::default() };
    writer.write_file_header(&header)?;

    let mut sections: Vec<SectionHeader> = Vec::new();
    let name = writer.add_section_name(b".text");
    sections.push(SectionHeader {
        sh_name: writer.section_name_offset(Some(name)),
        sh_type: elf::SHT_NOBITS,
        sh_flags: elf::SHF_ALLOC | elf::SHF_EXECINSTR,
        sh_addr: block.start as u64,
        sh_size: block.len() as u64,
        ..SectionHeader::default()
    });
    for (name, bytes) in data {
        let name = writer.add_section_name(name.as_bytes());
        sections.push(SectionHeader {
            sh_name: writer.section_name_offset(Some(name)),
            sh_type: elf::SHT_PROGBITS,
            sh_offset: writer.write_align(8),
            sh_size: bytes.len() as u64,
            ..SectionHeader::default()
        });
        writer.write(bytes);
    }

    writer.write_null_symbol();
    for symbol in symbols {
        let name = writer.add_string(symbol.name.as_bytes());
        writer.write_symbol(&Sym {
            section: Some(TEXT),
            st_name: writer.string_offset(Some(name)),
            st_info: elf::SymbolInfo::new(elf::STB_GLOBAL, elf::STT_FUNC),
            st_other: elf::SymbolOther::default(),
            st_shndx: elf::SHN_UNDEF,
            st_value: (block.start + symbol.range.start) as u64,
            st_size: symbol.range.len() as u64,
        });
    }
    writer.write_strtab()?;
    writer.write_shstrtab()?;

    writer.write_null_section_header();
    for section in &sections {
        writer.write_section_header(section);
    }
    writer.write_strtab_section_header();
    writer.write_symtab_section_header(1);
    writer.write_shstrtab_section_header();

    // Only now is the place of the section headers known.
    let mut header: Vec<u8> = Vec::new();
    writer.write_file_header_to(&mut header)?;
    image[..header.len()].copy_from_slice(&header);
    Ok(image)
}
