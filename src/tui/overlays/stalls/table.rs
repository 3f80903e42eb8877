//! Lays a launch's samples over its source, its PTX and its SASS, with each row tied to the instructions made from it.

use std::collections::{BTreeMap, HashMap};

use crate::blob::Blob;
use crate::diagnostic::Place;
use crate::kernel::{self, SourceFile, sass};
use crate::outcome::{Samples, Stalls};
use crate::report::diagnostics::first_message;
use crate::text::base_name;
use crate::tui::widgets::MAX_DRAWN_BYTES;
use crate::tui::widgets::syntax::Language;

/// What a table is made from, owned so that another thread can make it.
pub struct Materials {
    pub stalls: Stalls,
    /// These are the source files that could be read.
    pub sources: Vec<SourceFile>,
    pub ptx: Option<SourceFile>,
}

pub struct Table {
    /// A column is left out if the machine code has no line info for it. That of the SASS is always there, and last.
    pub columns: Vec<Column>,
    pub total_samples: u64,
}

pub struct Column {
    pub title: String,
    pub language: Language,
    pub rows: Vec<Row>,
}

#[derive(Default)]
pub struct Row {
    /// This is its line, or an instruction's offset. A heading has none.
    pub label: String,
    pub text: String,
    /// This is where its line is. Rows of the SASS, and of PTX that a cubin carries, have none.
    pub place: Option<Place>,
    pub samples: Samples,
    /// These are the positions of its instructions among all the launch's, in rising order.
    pub instructions: Vec<usize>,
}

struct Instruction {
    function: String,
    offset: u64,
    text: String,
    source: Option<Place>,
    ptx_line: Option<u32>,
    samples: Samples,
}

impl Table {
    pub fn new(Materials { stalls, sources, ptx }: Materials) -> Self {
        let ptx_text = ptx.as_ref().map(|file| file.text());
        let mut instructions = Vec::new();
        let mut carried_ptx = None;
        let mut problem = None;
        for sampled in stalls.instructions.chunk_by(|a, b| a.function == b.function) {
            let function = &sampled[0].function;
            let code =
                stalls.cubin.as_ref().map(|cubin| sass::read(cubin.bytes(), function)).unwrap_or_default();
            let code = code.with_file_names_of(ptx_text.as_deref().unwrap_or_default());
            let texts = disassembly(stalls.cubin.as_ref(), function).unwrap_or_else(|reason| {
                problem = Some(reason);
                HashMap::new()
            });
            let mut by_offset = BTreeMap::new();
            let instruction = |offset, source, ptx_line| Instruction {
                function: function.clone(),
                offset,
                text: texts.get(&offset).cloned().unwrap_or_default(),
                source,
                ptx_line,
                samples: Samples::default(),
            };
            for read in &code.instructions {
                let offset = u64::from(read.offset);
                // The disassembly leaves out the padding after the last instruction.
                if texts.is_empty() || texts.contains_key(&offset) {
                    by_offset.insert(offset, instruction(offset, read.source.clone(), read.ptx_line));
                }
            }
            for at in sampled {
                by_offset
                    .entry(at.offset)
                    .or_insert_with(|| instruction(at.offset, at.source.clone(), at.ptx_line))
                    .samples += &at.samples;
            }
            instructions.extend(by_offset.into_values());
            carried_ptx = carried_ptx.or(code.ptx);
        }
        let columns = [
            source_column(&instructions, &sources),
            ptx.as_ref()
                .and_then(|file| ptx_column(&instructions, &file.text(), Some(&file.name)))
                .or_else(|| ptx_column(&instructions, carried_ptx.as_ref()?, None)),
            Some(sass_column(&instructions, problem)),
        ];
        Self { columns: columns.into_iter().flatten().collect(), total_samples: stalls.total().total() }
    }

    /// Returns the column and the row of a line, if any machine code comes from it.
    pub fn find(&self, place: &Place) -> Option<(usize, usize)> {
        let is_there = |row: &Row| {
            let is_at =
                |own: &Place| own.line == place.line && base_name(&own.file) == base_name(&place.file);
            row.place.as_ref().is_some_and(is_at) && !row.instructions.is_empty()
        };
        let mut columns = self.columns.iter().enumerate();
        columns.find_map(|(position, column)| Some((position, column.rows.iter().position(is_there)?)))
    }
}

impl Row {
    fn new(label: String, text: &str, positions: Vec<usize>, instructions: &[Instruction]) -> Self {
        let samples = positions.iter().flat_map(|position| instructions[*position].samples.iter()).collect();
        let text = text[..text.floor_char_boundary(MAX_DRAWN_BYTES)].trim_end().into();
        Self { label, text, place: None, samples, instructions: positions }
    }

    fn heading(text: &str) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Returns whether the two rows have an instruction in common.
    pub fn matches(&self, other: &Self) -> bool {
        self.instructions.iter().any(|own| other.instructions.binary_search(own).is_ok())
    }
}

/// Returns the text of each instruction by its offset, or why there is none.
fn disassembly(cubin: Option<&Blob>, function: &str) -> Result<HashMap<u64, String>, String> {
    let cubin = cubin.ok_or("the library keeps its machine code")?;
    let listing = kernel::disassemble_cubin(cubin, function).map_err(|failure| first_message(&failure))?;
    let parse = |line: &str| {
        let (offset, text) = line.strip_prefix("/*")?.split_once("*/")?;
        let text = Vec::from_iter(text.trim_end_matches(';').split_whitespace()).join(" ");
        Some((u64::from_str_radix(offset, 16).ok()?, text))
    };
    Ok(listing.lines().filter_map(parse).collect())
}

fn positions_by<K: Ord>(
    instructions: &[Instruction],
    key: impl Fn(&Instruction) -> Option<K>,
) -> BTreeMap<K, Vec<usize>> {
    let mut positions = BTreeMap::<K, Vec<usize>>::new();
    for (position, instruction) in instructions.iter().enumerate() {
        if let Some(key) = key(instruction) {
            positions.entry(key).or_default().push(position);
        }
    }
    positions
}

fn source_column(instructions: &[Instruction], sources: &[SourceFile]) -> Option<Column> {
    let mut files = BTreeMap::<String, BTreeMap<u32, Vec<usize>>>::new();
    let place_of =
        |instruction: &Instruction| instruction.source.clone().map(|place| (place.file, place.line));
    for ((file, line), positions) in positions_by(instructions, place_of) {
        files.entry(file).or_default().insert(line, positions);
    }
    let only_name = base_name(files.keys().next()?).to_owned();
    let is_alone = files.len() == 1;
    let mut rows = Vec::new();
    for (file, mut positions) in files {
        if !is_alone {
            rows.push(Row::heading(&file));
        }
        let text =
            sources.iter().find(|source| source.name == file).map(SourceFile::text).unwrap_or_default();
        let mut lines = Vec::from_iter((1..).zip(text.lines()));
        // A file that is missing, or has been cut short since, still has a row for each line that has code.
        lines.extend(
            positions.keys().filter(|line| **line as usize > text.lines().count()).map(|line| (*line, "")),
        );
        for (line, text) in lines {
            let row =
                Row::new(line.to_string(), text, positions.remove(&line).unwrap_or_default(), instructions);
            rows.push(Row { place: Some(Place::line(&file, line)), ..row });
        }
    }
    Some(Column { title: if is_alone { only_name } else { "source".into() }, language: Language::Cpp, rows })
}

/// Returns the PTX from the kernel's first line to its last, without blank lines and line info.
fn ptx_column(instructions: &[Instruction], text: &str, file: Option<&str>) -> Option<Column> {
    let mut positions = positions_by(instructions, |instruction| instruction.ptx_line);
    let kernel = *positions.keys().next()?..=*positions.keys().next_back()?;
    let mut rows = Vec::new();
    for (line, text) in (1..).zip(text.lines()).filter(|(line, _)| kernel.contains(line)) {
        let own = positions.remove(&line).unwrap_or_default();
        let text = Vec::from_iter(text.split_whitespace()).join(" ");
        if !own.is_empty() || !(text.is_empty() || text.starts_with(".loc ")) {
            let place = file.map(|file| Place::line(file, line));
            rows.push(Row { place, ..Row::new(line.to_string(), &text, own, instructions) });
        }
    }
    (!rows.is_empty()).then(|| Column { title: "PTX".into(), language: Language::Assembly, rows })
}

fn sass_column(instructions: &[Instruction], problem: Option<String>) -> Column {
    let has_several = instructions.iter().any(|instruction| instruction.function != instructions[0].function);
    let mut rows = Vec::new();
    for (position, instruction) in instructions.iter().enumerate() {
        if has_several && (position == 0 || instructions[position - 1].function != instruction.function) {
            rows.push(Row::heading(&instruction.function));
        }
        rows.push(Row::new(
            format!("{:04x}", instruction.offset),
            &instruction.text,
            vec![position],
            instructions,
        ));
    }
    let title = problem.map_or("SASS".into(), |problem| format!("SASS: {problem}"));
    Column { title, language: Language::Assembly, rows }
}
