//! Defines a draft, which is a workspace guessed from a kernel, and writes it as YAML.

use std::fmt::{self, Display};

use super::arguments;
use super::globals::FilledVariable;
use super::launch::GuessedLaunch;
use super::values::{Argument, Buffer, Value};
use crate::gpu::Gpu;
use crate::kernel::inference::{self, ParamKind};
use crate::kernel::{Entry, OpenOptions, OpenedKernel};
use crate::text::{abbreviate_templates, printable};

/// The first value of `n` if the work grows linearly with it.
pub const LINEAR_N: u64 = 65536;
/// The first value of `n` if the work grows with its square.
pub const SQUARE_N: u64 = 256;

/// A guessed workspace. Its `Display` form is the workspace's text.
#[derive(Clone)]
pub struct Draft {
    /// The path of the kernel file, as the workspace will give it.
    pub kernel: String,
    pub include_dirs: Vec<String>,
    defines: Vec<(String, String)>,
    /// The entry to name, with the names of the file's others. It is `None` if `entry` can be left out.
    entry: Option<(String, Vec<String>)>,
    /// The architecture that the kernel needs, if it cannot run on the default GPU.
    pub gpu: Option<String>,
    /// The value of every integer argument, and the unit of every size.
    pub n: u64,
    pub launch: GuessedLaunch,
    pub args: Vec<Argument>,
    pub buffers: Vec<Buffer>,
    pub globals: Vec<FilledVariable>,
    /// Sentences on what the user would not expect, which become comments at the top.
    pub notes: Vec<String>,
    /// A sentence on whether the draft runs, which becomes a comment at its top.
    pub verdict: Option<String>,
}

impl Draft {
    /// Guesses a workspace for one of the file's entries.
    pub fn new(opened: &OpenedKernel, entry: &Entry, choice: &OpenOptions) -> Self {
        let OpenedKernel { artifact, gpu, .. } = opened;
        let reading = inference::infer(artifact, &[entry]).remove(0);
        let launch = GuessedLaunch::guess(artifact, entry, gpu, reading.launch_use.as_ref());
        let (args, buffers) = arguments::guess(artifact, entry, &reading);
        let takes_sizes = args.iter().any(|arg| arg.value.uses_n());
        let is_linear = launch.is_linear(reading.launch_use.as_ref(), takes_sizes)
            && buffers.iter().all(|buffer| buffer.shape.rank <= 1);
        let instance = artifact.instances.iter().find(|(_, symbol)| *symbol == entry.name);
        let spelling =
            instance.map_or_else(|| artifact.entry_spelling(entry), |(written, _)| written.clone());
        let has_32_bit_pointers = entry
            .params
            .iter()
            .zip(&reading.param_kinds)
            .any(|(param, meaning)| param.size == 4 && matches!(meaning, ParamKind::Pointer(_)));
        let others = artifact.entries.iter().filter(|other| other.name != entry.name);
        let others: Vec<_> = others.map(|other| other.display.clone()).collect();
        let needs_its_gpu = Gpu::named(Gpu::DEFAULT).is_ok_and(|default| artifact.runs_on(&default).is_err());
        Self {
            kernel: String::new(),
            include_dirs: Vec::new(),
            defines: choice.defines.clone(),
            entry: (!others.is_empty() || instance.is_some()).then_some((spelling, others)),
            gpu: needs_its_gpu.then(|| gpu.arch.to_string()),
            n: if is_linear {
                LINEAR_N
            } else if launch.shares.len() == 3 {
                SQUARE_N / 4
            } else {
                SQUARE_N
            },
            launch,
            args,
            buffers,
            globals: Vec::new(),
            notes: Vec::new(),
            verdict: has_32_bit_pointers.then(|| {
                "Its pointers have 32 bits, which no current driver launches: compile it for 64.".into()
            }),
        }
    }

    /// Returns whether any argument has the value `n`.
    pub fn takes_sizes(&self) -> bool {
        self.args.iter().any(|arg| arg.value.uses_n())
    }

    /// Lists the arguments, with each struct's members in its place.
    pub fn values_mut(&mut self) -> Vec<&mut Value> {
        self.args.iter_mut().flat_map(|arg| arg.value.leaves_mut()).collect()
    }
}

impl Display for Draft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "# Written by `klab new`. Every size and value is a guess, unless its comment says where it is from."
        )?;
        for sentence in self.notes.iter().chain(&self.verdict) {
            writeln!(f, "# {}", comment(sentence))?;
        }
        if let Some(gpu) = &self.gpu {
            writeln!(f, "# The kernel is built for {gpu}: without that GPU, give `--gpu {gpu}`.")?;
        }
        writeln!(f, "kernel: {}", yaml_scalar(&self.kernel))?;
        match &self.entry {
            Some((entry, others)) if others.is_empty() => writeln!(f, "entry: {}", yaml_scalar(entry))?,
            Some((entry, others)) => {
                writeln!(f, "entry: {}  # {}", yaml_scalar(entry), comment(&other_entries(others)))?
            }
            None => {}
        }
        if !self.defines.is_empty() {
            let define =
                |(name, value): &(String, String)| format!("{}: {}", yaml_scalar(name), macro_value(value));
            writeln!(f, "defines: {{{}}}", self.defines.iter().map(define).collect::<Vec<_>>().join(", "))?;
        }
        if !self.include_dirs.is_empty() {
            let flags: Vec<_> =
                self.include_dirs.iter().map(|folder| yaml_scalar(&format!("-I{folder}"))).collect();
            writeln!(f, "flags: [{}]", flags.join(", "))?;
        }
        writeln!(f, "vars: {{n: {}}}\n{}", self.n, self.launch)?;

        writeln!(f, "args:{}", if self.args.is_empty() { " []" } else { "" })?;
        let texts: Vec<_> = self.args.iter().map(|arg| arg.value.to_string()).collect();
        let width = texts.iter().map(String::len).filter(|&width| width <= 40).max().unwrap_or(0);
        for (text, Argument { remark, .. }) in texts.iter().zip(&self.args) {
            writeln!(f, "  - {text:width$}  # {}", comment(remark))?;
        }
        if !self.globals.is_empty() {
            let item =
                |variable: &FilledVariable| format!("{}: {}", yaml_scalar(&variable.symbol), variable.buffer);
            let items: Vec<_> = self.globals.iter().map(item).collect();
            writeln!(f, "globals: {{{}}}  # guess: the host sets these", items.join(", "))?;
        }
        if !self.buffers.is_empty() || !self.globals.is_empty() {
            writeln!(f, "buffers:")?;
        }
        for buffer in &self.buffers {
            write!(f, "{buffer}")?;
        }
        for FilledVariable { buffer, keys, .. } in &self.globals {
            writeln!(f, "  {buffer}: {{{keys}}}")?;
        }
        let with_access = |access| self.buffers.iter().find(|buffer| buffer.access == Some(access));
        if let Some(output) = with_access("write").or(with_access("read_write")).or(self.buffers.last()) {
            let input = with_access("read").unwrap_or(output);
            writeln!(f, "# Say what the result should be, and klab checks it at every save:")?;
            writeln!(f, "# expect:\n#   {}: {{expr: \"2 * {}[i]\"}}", output.name, input.name)?;
        }
        Ok(())
    }
}

/// Names the file's other entries if that takes little room, and else counts them.
fn other_entries(names: &[String]) -> String {
    const MAX_LENGTH: usize = 80;
    let list = names.join(", ");
    if list.len() <= MAX_LENGTH {
        format!("the file also has {list}")
    } else {
        format!("`klab inspect` lists the {} more", names.len())
    }
}

/// Returns `text` as a YAML scalar, quoted unless YAML is sure to read it back unchanged.
pub fn yaml_scalar(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "_./".contains(c))
        && serde_yaml::from_str::<serde_yaml::Value>(text)
            .is_ok_and(|value| value.is_string() || value.is_u64());
    if is_plain { text.into() } else { serde_json::Value::from(text).to_string() }
}

/// Returns a macro's value as YAML. Anything but a plain whole number is written as text, because a workspace would
/// evaluate C's `7/2`, `010` or `1.5f` by its own rules.
fn macro_value(value: &str) -> String {
    let is_count = value.parse::<u32>().is_ok_and(|count| count.to_string() == value);
    if is_count { value.into() } else { format!("{{text: {}}}", serde_json::Value::from(value)) }
}

/// Makes `text` safe for a YAML comment: one printable line of at most 200 characters.
pub fn comment(text: &str) -> String {
    let line = printable(&abbreviate_templates(text)).replace(['\n', '\u{2028}', '\u{2029}'], " ");
    format!("{line:.200}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_macro_reaches_the_compiler_as_it_was_typed() {
        let written = ["64", "010", "1.5f"].map(macro_value);
        assert_eq!(written, ["64", r#"{text: "010"}"#, r#"{text: "1.5f"}"#]);
    }
}
