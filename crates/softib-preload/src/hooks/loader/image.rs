//! The symbols and relocations of the objects that the dynamic loader has mapped.
//!
//! The tables are those of the System V ABI's dynamic section, with GNU's hash table and symbol versions.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;

use libc::{Elf64_Phdr, Elf64_Sym};
use rustix::mm::{MprotectFlags, mprotect};

const DT_NULL: i64 = 0;
const DT_PLTRELSZ: i64 = 2;
const DT_HASH: i64 = 4;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_RELA: i64 = 7;
const DT_RELASZ: i64 = 8;
const DT_JMPREL: i64 = 23;
const DT_GNU_HASH: i64 = 0x6fff_fef5;
const DT_VERSYM: i64 = 0x6fff_fff0;
const DT_VERDEF: i64 = 0x6fff_fffc;
const STT_FUNC: u8 = 2;
const STB_WEAK: u8 = 2;

/// The relocations that store a function's address: in data, in the GOT, and for the PLT.
#[cfg(target_arch = "x86_64")]
const ADDRESS_RELOCATIONS: [u32; 3] = [1, 6, 7];
#[cfg(target_arch = "aarch64")]
const ADDRESS_RELOCATIONS: [u32; 3] = [257, 1025, 1026];

#[repr(C)]
struct Dynamic {
    tag: i64,
    value: usize,
}

#[repr(C)]
struct Rela {
    offset: usize,
    info: u64,
    addend: i64,
}

#[repr(C)]
struct Verdef {
    _version_and_flags: u32,
    index: u16,
    _count: u16,
    _hash: u32,
    /// From here to the offset of its name.
    names: u32,
    /// From here to the next, or zero.
    next: u32,
}

/// A mapped program or library. Its tables are valid, since the loader has just used them.
pub struct Image<'a> {
    pub path: &'a [u8],
    base: usize,
    segments: &'a [Elf64_Phdr],
}

/// A function that an image defines.
pub struct Definition<'a> {
    pub name: &'a CStr,
    pub address: usize,
    index: usize,
}

/// A word in which an image keeps the address of another's function.
pub struct Import<'a> {
    pub name: &'a CStr,
    /// What the word holds. Until a lazy call is bound, that lies in the image itself.
    pub target: usize,
    pub is_weak: bool,
    slot: usize,
}

/// The images of our link-map namespace, oldest first, and how many the process has ever loaded.
///
/// # Safety
/// None is unloaded during `'a`, as in a constructor, where the loader holds its lock.
pub unsafe fn all<'a>() -> (Vec<Image<'a>>, u64) {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: the loader passes a description, and the pointer that it was given below.
        let (info, (images, loads)) = unsafe { (&*info, &mut *found.cast::<(Vec<Image>, u64)>()) };
        // SAFETY: the loader keeps both while the image is mapped.
        let (path, segments) = unsafe {
            let segments = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (CStr::from_ptr(info.dlpi_name).to_bytes(), segments)
        };
        images.push(Image { path, base: info.dlpi_addr as usize, segments });
        *loads = info.dlpi_adds;
        0
    }
    let mut found = (Vec::new(), 0);
    // SAFETY: `add` takes this type.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut found).cast()) };
    found
}

impl<'a> Image<'a> {
    fn span(&self, segment: &Elf64_Phdr) -> Range<usize> {
        let start = self.base.wrapping_add(segment.p_vaddr as usize);
        start..start + segment.p_memsz as usize
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = &'a Elf64_Phdr> + use<'a> {
        self.segments.iter().filter(move |segment| segment.p_type == kind)
    }

    pub fn contains(&self, address: usize) -> bool {
        self.segments(libc::PT_LOAD).any(|segment| self.span(segment).contains(&address))
    }

    fn value(&self, tag: i64) -> Option<usize> {
        let span = self.span(self.segments(libc::PT_DYNAMIC).next()?);
        // SAFETY: the segment is an array of these.
        let entries: &[Dynamic] = unsafe {
            std::slice::from_raw_parts(span.start as *const _, span.len() / size_of::<Dynamic>())
        };
        let mut entries = entries.iter().take_while(|entry| entry.tag != DT_NULL);
        entries.find(|entry| entry.tag == tag).map(|entry| entry.value)
    }

    /// The loader has added the base to some of these entries, and not to others.
    fn table<T>(&self, tag: i64) -> Option<*const T> {
        let value = self.value(tag)?;
        Some(if self.contains(value) { value } else { self.base.wrapping_add(value) } as *const T)
    }

    fn symbol_count(&self) -> Option<usize> {
        // SAFETY: every index below is one that the table's own words give.
        let word = |table: *const u32, index: usize| unsafe { table.add(index).read() } as usize;
        let Some(table) = self.table(DT_GNU_HASH) else {
            return Some(word(self.table(DT_HASH)?, 1));
        };
        let (bucket_count, first_hashed) = (word(table, 0), word(table, 1));
        let buckets = 4 + 2 * word(table, 2);
        let chains = buckets + bucket_count;
        let last_chain = (buckets..chains).map(|index| word(table, index)).max()?;
        if last_chain < first_hashed {
            return Some(first_hashed);
        }
        let ends_chain = |symbol: &usize| word(table, chains + symbol - first_hashed) & 1 != 0;
        (last_chain..).find(ends_chain).map(|last| last + 1)
    }

    /// Looks up symbols by their index, which must come from this image's tables.
    fn symbols(&self) -> Option<impl Fn(usize) -> (Elf64_Sym, &'a CStr) + Copy + use<'a>> {
        let symbols = self.table::<Elf64_Sym>(DT_SYMTAB)?;
        let strings = self.table::<c_char>(DT_STRTAB)?;
        // SAFETY: the index is within the table, and a symbol's name within the strings.
        Some(move |index| unsafe {
            let symbol = symbols.add(index).read();
            (symbol, CStr::from_ptr(strings.add(symbol.st_name as usize)))
        })
    }

    pub fn definitions(&self) -> Vec<Definition<'a>> {
        let (Some(symbol), Some(count)) = (self.symbols(), self.symbol_count()) else {
            return Vec::new();
        };
        let defined = |index| {
            let (symbol, name) = symbol(index);
            let address = self.base.wrapping_add(symbol.st_value as usize);
            let is_function = symbol.st_shndx != 0 && symbol.st_info & 0xf == STT_FUNC;
            is_function.then_some(Definition { name, address, index })
        };
        (0..count).filter_map(defined).collect()
    }

    /// The name of the version of one of this image's definitions.
    pub fn version_of(&self, definition: &Definition<'a>) -> Option<&'a CStr> {
        const HIDDEN: u16 = 1 << 15;
        let strings = self.table::<c_char>(DT_STRTAB)?;
        // SAFETY: the table has an entry for each symbol.
        let index = unsafe { self.table::<u16>(DT_VERSYM)?.add(definition.index).read() } & !HIDDEN;
        let mut at = self.table::<Verdef>(DT_VERDEF)?;
        loop {
            // SAFETY: it is the first entry, or one that another points to.
            let version = unsafe { &*at };
            if version.index == index {
                let name = at.wrapping_byte_add(version.names as usize).cast::<u32>();
                // SAFETY: every version has a name among the strings.
                return Some(unsafe { CStr::from_ptr(strings.add(name.read() as usize)) });
            }
            if version.next == 0 {
                return None;
            }
            at = at.wrapping_byte_add(version.next as usize);
        }
    }

    pub fn imports(&self) -> Vec<Import<'a>> {
        let Some(symbol) = self.symbols() else { return Vec::new() };
        let relocations = |(start, size)| -> Option<&[Rela]> {
            let count = self.value(size)? / size_of::<Rela>();
            // SAFETY: the table has that size.
            Some(unsafe { std::slice::from_raw_parts(self.table(start)?, count) })
        };
        let import = |rela: &Rela| {
            if rela.addend != 0 || !ADDRESS_RELOCATIONS.contains(&(rela.info as u32)) {
                return None;
            }
            let (symbol, name) = symbol((rela.info >> 32) as usize);
            let slot = self.base.wrapping_add(rela.offset);
            // SAFETY: the loader has written this word.
            let target = unsafe { (slot as *const usize).read_unaligned() };
            let is_weak = symbol.st_info >> 4 == STB_WEAK;
            (symbol.st_shndx == 0).then_some(Import { name, target, is_weak, slot })
        };
        let tables = [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)];
        tables.into_iter().filter_map(relocations).flatten().filter_map(import).collect()
    }

    /// Makes later lookups of each of this image's definitions find the address beside it.
    ///
    /// # Safety
    /// Each address is that of a function which can stand in for the definition.
    pub unsafe fn redefine(&self, changes: &[(Definition<'a>, usize)]) {
        let Some(symbols) = self.table::<Elf64_Sym>(DT_SYMTAB) else { return };
        let Some(last) = changes.iter().map(|(definition, _)| definition.index).max() else {
            return;
        };
        self.unprotected(symbols.addr()..symbols.wrapping_add(last + 1).addr(), || {
            for (definition, address) in changes {
                let value = address.wrapping_sub(self.base) as u64;
                // SAFETY: the symbol is in the table, which is writable now.
                unsafe { (*symbols.add(definition.index).cast_mut()).st_value = value };
            }
        });
    }

    /// Makes later lookups pass these definitions by, as the loader does those with no value.
    pub fn undefine(&self, definitions: Vec<Definition<'a>>) {
        let changes: Vec<_> = definitions.into_iter().map(|it| (it, self.base)).collect();
        // SAFETY: no lookup finds these addresses.
        unsafe { self.redefine(&changes) };
    }

    /// Points one of this image's imports at `address`.
    ///
    /// # Safety
    /// The function there can stand in for the imported one.
    pub unsafe fn rebind(&self, import: &Import<'a>, address: usize) {
        self.unprotected(import.slot..import.slot + size_of::<usize>(), || {
            // SAFETY: the word is writable now.
            unsafe { (import.slot as *mut usize).write_unaligned(address) };
        });
    }

    /// Runs `change` while these bytes of one segment are writable, unless the system forbids that.
    fn unprotected(&self, bytes: Range<usize>, change: impl FnOnce()) {
        let page = rustix::param::page_size();
        let page_of = |address: usize| address & !(page - 1);
        let holds_them = |segment: &&Elf64_Phdr| self.span(segment).contains(&bytes.start);
        let Some(segment) = self.segments(libc::PT_LOAD).find(holds_them) else { return };
        let mut relro = self.segments(libc::PT_GNU_RELRO).map(|segment| self.span(segment));
        let is_relro = relro.any(|it| (page_of(it.start)..page_of(it.end)).contains(&bytes.start));
        if segment.p_flags & libc::PF_W != 0 && !is_relro {
            return change();
        }
        let mut usual = MprotectFlags::READ;
        usual.set(MprotectFlags::EXEC, segment.p_flags & libc::PF_X != 0);
        let (start, length) =
            (page_of(bytes.start) as *mut c_void, bytes.end - page_of(bytes.start));
        // SAFETY: the pages only gain a right.
        if unsafe { mprotect(start, length, usual | MprotectFlags::WRITE) }.is_ok() {
            change();
            // SAFETY: these are the rights that the loader gave them.
            let _ = unsafe { mprotect(start, length, usual) };
        }
    }
}
