//! Points a loaded library's imports of libc functions at replacements, by rewriting its global offset table.
//!
//! Only that library is affected. Unlike a tracer, this needs no permission, and adds nothing to a compile's time.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::slice;

use parking_lot::Mutex;

use crate::text::base_name;

// These are the tags of the entries of an ELF dynamic section.
const DT_NULL: usize = 0;
const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
/// The section index of a symbol that a library imports.
const SHN_UNDEF: u16 = 0;

/// A function that takes the place of the imported one with this name, and has the same signature.
pub struct Replacement(pub &'static CStr, pub *const ());

/// A loaded library, with the addresses of its image and its dynamic section.
struct Library {
    path: String,
    base: usize,
    dynamic: usize,
}

#[repr(C)]
struct DynamicEntry {
    tag: usize,
    value: usize,
}

#[repr(C)]
struct Relocation {
    offset: usize,
    /// The upper half is the symbol's index.
    info: usize,
    addend: isize,
}

/// Replaces imports in each loaded library whose file name starts with one of `names`. Returns whether any of them
/// was loaded since the last call.
///
/// # Safety
///
/// Each replacement must have the signature of the function that it replaces, and the libraries must stay loaded.
pub unsafe fn replace(names: &[&str], replacements: &[Replacement]) -> bool {
    static DONE: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());
    let mut done = DONE.lock();
    let mut found_new = false;
    for library in loaded_libraries() {
        let file_name = base_name(&library.path);
        if names.iter().any(|name| file_name.starts_with(name)) && done.insert(library.base) {
            // SAFETY: the loader has just listed the library, and the caller vouches for the rest.
            unsafe { library.replace_imports(replacements) };
            found_new = true;
        }
    }
    found_new
}

fn loaded_libraries() -> Vec<Library> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _size: usize, libraries: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, with a name and that many program headers. `libraries` is the
        // vector below.
        unsafe {
            let info = &*info;
            let base = info.dlpi_addr as usize;
            let headers = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            if let Some(dynamic) = headers.iter().find(|header| header.p_type == libc::PT_DYNAMIC) {
                let path = CStr::from_ptr(info.dlpi_name).to_string_lossy().into_owned();
                let library = Library { path, base, dynamic: base + dynamic.p_vaddr as usize };
                (*libraries.cast::<Vec<Library>>()).push(library);
            }
        }
        0
    }
    let mut libraries: Vec<Library> = Vec::new();
    // SAFETY: `add` uses the pointer only during this call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut libraries).cast()) };
    libraries
}

impl Library {
    /// # Safety
    ///
    /// The library must be loaded, and each replacement must have the right signature.
    unsafe fn replace_imports(&self, replacements: &[Replacement]) {
        let (Some(symbols), Some(names)) = (self.address(DT_SYMTAB), self.address(DT_STRTAB)) else { return };
        for (table, size) in [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)] {
            let (Some(table), Some(size)) = (self.address(table), self.value(size)) else { continue };
            // SAFETY: the loader has used these same tables, so their sizes and indices are valid. A relocation
            // against an imported function names a word that holds the function's address.
            unsafe {
                for relocation in
                    slice::from_raw_parts(table as *const Relocation, size / size_of::<Relocation>())
                {
                    let symbol = &*(symbols as *const libc::Elf64_Sym).add(relocation.info >> 32);
                    if symbol.st_shndx != SHN_UNDEF || symbol.st_name == 0 || relocation.addend != 0 {
                        continue;
                    }
                    let name = CStr::from_ptr((names as *const c_char).add(symbol.st_name as usize));
                    if let Some(Replacement(_, function)) = replacements.iter().find(|known| known.0 == name)
                    {
                        overwrite(self.base + relocation.offset, *function);
                    }
                }
            }
        }
    }

    /// Returns the value of an entry of the dynamic section.
    fn value(&self, tag: usize) -> Option<usize> {
        // SAFETY: the section is mapped, and no entry is read after the one that ends it.
        let entries = (0..).map(|index| unsafe { &*(self.dynamic as *const DynamicEntry).add(index) });
        entries
            .take_while(|entry| entry.tag != DT_NULL)
            .find(|entry| entry.tag == tag)
            .map(|entry| entry.value)
    }

    /// Returns the address in an entry of the dynamic section. Some loaders leave it relative to the image.
    fn address(&self, tag: usize) -> Option<usize> {
        self.value(tag).map(|address| if address < self.base { self.base + address } else { address })
    }
}

/// Stores a function's address in a table that the loader may have made read-only.
///
/// # Safety
///
/// `slot` must be an aligned word of a library's data.
unsafe fn overwrite(slot: usize, function: *const ()) {
    // SAFETY: the page holds only data, so it may be writable, and the word is written only if it is.
    unsafe {
        let page_size = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let page = (slot - slot % page_size) as *mut c_void;
        if libc::mprotect(page, page_size, libc::PROT_READ | libc::PROT_WRITE) == 0 {
            (slot as *mut *const ()).write_volatile(function);
        }
    }
}
