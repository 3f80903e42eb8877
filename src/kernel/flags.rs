//! Sorts a workspace's compiler `flags`, so that the paths among them can start from the workspace's folder.

use std::path::{Path, PathBuf};

use crate::files::join_normalized;

const INCLUDE_DIR: [&str; 3] = ["-I", "--include-path", "-isystem"];
const FORCED_HEADER: [&str; 2] = ["-include", "--pre-include"];

/// Compiler options, with the paths among them set apart.
#[derive(Debug, Default, PartialEq)]
pub struct Flags {
    pub include_dirs: Vec<PathBuf>,
    /// The headers of `-include`, as they are written.
    pub forced_headers: Vec<String>,
    /// The CUDA C++ files whose device code is to be linked with the kernel's.
    pub linked: Vec<PathBuf>,
    /// Every other option.
    pub rest: Vec<String>,
}

impl Flags {
    /// Reads `flags`, in which include folders are relative to `folder`.
    pub fn parse(flags: &[String], folder: &Path) -> Self {
        let mut parsed = Self::default();
        let mut options = flags.iter().flat_map(|flag| split_options(flag));
        while let Some(option) = options.next() {
            let mut operand_of = |names: &[&str]| {
                let operand = names.iter().find_map(|name| option.strip_prefix(name))?;
                let operand = operand.trim_start_matches([' ', '=']);
                if operand.is_empty() { options.next() } else { Some(operand) }
            };
            if let Some(path) = operand_of(&INCLUDE_DIR) {
                parsed.include_dirs.push(join_normalized(folder, path));
            } else if let Some(header) = operand_of(&FORCED_HEADER) {
                parsed.forced_headers.push(header.into());
            } else if let Some(definition) = operand_of(&["-D"]) {
                parsed.rest.push(format!("-D{definition}"));
            } else if is_linked_source(option) {
                parsed.linked.push(join_normalized(folder, option));
            } else {
                let (linked, rest): (Vec<_>, _) =
                    option.split_whitespace().partition(|word| is_linked_source(word));
                parsed.linked.extend(linked.into_iter().map(|path| join_normalized(folder, path)));
                parsed.rest.extend(rest.into_iter().map(String::from));
            }
        }
        parsed
    }

    /// Adds the flags that another build gives the same file. These ones win wherever both set the same thing.
    pub fn add_defaults(&mut self, mut defaults: Self) {
        self.include_dirs.append(&mut defaults.include_dirs);
        self.forced_headers.splice(..0, defaults.forced_headers);
        defaults.rest.retain(|default| self.rest.iter().all(|own| setting(own) != setting(default)));
        self.rest.splice(..0, defaults.rest);
    }
}

/// Returns what an option sets, such as `std` for `--std=c++20`, or `DTILE` for `-DTILE=8`.
pub fn setting(option: &str) -> &str {
    option.split('=').next().unwrap_or(option).trim_start_matches('-')
}

/// Returns directives for the user's `-D` and `-U` options, and the remaining options. A compiler applies `-D` to
/// CUDA's own headers too, which a macro called `T`, `size` or `width` then breaks. Macros that may be meant for those
/// headers stay options.
pub fn split_macros(options: &[String]) -> (String, Vec<String>) {
    let mut directives = String::new();
    let mut kept = Vec::new();
    let is_users = |definition: &&str| {
        !definition.is_empty() && !["_", "CU", "NDEBUG"].iter().any(|start| definition.starts_with(start))
    };
    for option in options {
        if let Some(definition) = option.strip_prefix("-D").filter(is_users) {
            let (name, value) = definition.split_once('=').unwrap_or((definition, "1"));
            directives += &format!("#define {name} {value}\n");
        } else if let Some(name) = option.strip_prefix("-U").filter(is_users) {
            directives += &format!("#undef {name}\n");
        } else {
            kept.push(option.clone());
        }
    }
    (directives, kept)
}

/// Returns whether an option chooses the version of C++.
pub fn is_dialect(option: &str) -> bool {
    setting(option) == "std"
}

/// Returns whether a word among the options names a file to link.
pub fn is_linked_source(word: &str) -> bool {
    !word.starts_with('-') && word.ends_with(".cu")
}

/// Returns whether an option asks for code that can be linked.
pub fn is_relocatable(option: &str) -> bool {
    ["rdc=true", "relocatable-device-code=true", "dc", "device-c"].contains(&option.trim_start_matches('-'))
}

/// Splits one entry of `flags` before each word that starts an option. A path or a macro's value may hold spaces.
fn split_options(flag: &str) -> Vec<&str> {
    let flag = flag.trim();
    let mut options = Vec::new();
    let mut start = 0;
    for (space, _) in flag.match_indices(" -") {
        let word = flag[space + 1..].split(' ').next().unwrap_or_default();
        // In `-DV=a -b` the value goes on, but no value holds another definition.
        let is_in_value = flag.starts_with("-D") && flag[start..space].contains('=');
        let is_definition = word.starts_with("-D") && word.contains('=');
        if word != "-" && (!is_in_value || is_definition) {
            options.push(flag[start..space].trim_end());
            start = space + 1;
        }
    }
    options.push(&flag[start..]);
    options
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_entry_may_define_several_macros() {
        assert_eq!(split_options("-DA -DB=1 -DC=2"), ["-DA", "-DB=1", "-DC=2"]);
        assert_eq!(split_options("-DLAST=N -D"), ["-DLAST=N -D"]);
    }

    #[test]
    fn paths_are_found_wherever_they_stand() {
        let flags = ["-lineinfo -Ia", "-O3 -I b c", "-include", "x.h", "--pre-include=y.h", "-DV=1 - 2"];
        let flags = [&flags[..], &["-dc d.cu ../e.cu", "my f.cu"]].concat();
        let expected = Flags {
            linked: vec!["w/d.cu".into(), "e.cu".into(), "w/my f.cu".into()],
            include_dirs: vec!["w/a".into(), "w/b c".into()],
            forced_headers: vec!["x.h".into(), "y.h".into()],
            rest: ["-lineinfo", "-O3", "-DV=1 - 2", "-dc"].map(String::from).into(),
        };
        assert_eq!(
            Flags::parse(&Vec::from_iter(flags.into_iter().map(String::from)), "w".as_ref()),
            expected
        );
    }
}
