from elftools.elf.elffile import ELFFile

from kernelgate.binary.elf import Elf
from workshop import TORCH


def test_agrees_with_pyelftools_on_a_library_of_torch():
    path = TORCH.folder / "lib" / "libc10_cuda.so"
    ours = Elf(path)
    with path.open("rb") as file:
        theirs = ELFFile(file)
        symbols = [s for s in theirs.get_section_by_name(".dynsym").iter_symbols() if s.name]
        needed = [
            tag.needed for tag in theirs.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")
        ]
        table = theirs.get_section_by_name(".dynsym")
        relocated = {
            table.get_symbol(relocation["r_info_sym"]).name
            for section in theirs.iter_sections("SHT_RELA")
            for relocation in section.iter_relocations()
        }
    undefined = {s.name for s in symbols if s["st_shndx"] == "SHN_UNDEF"}
    weak = {s.name for s in symbols if s["st_info"]["bind"] == "STB_WEAK"}
    assert list(ours.dynamic.needed) == needed
    assert set(ours.exports) == {s.name for s in symbols} - undefined
    assert {symbol.name for symbol in ours.imports} == undefined & relocated - weak
    assert any(
        symbol.version.startswith("GLIBC_") and symbol.library == "libc.so.6"
        for symbol in ours.imports
    )
