//! Reads the host's launch of a kernel, `k<<<grid, block>>>(arguments)`, with `n` in place of the problem's sizes.
//!
//! A *size* is a variable that is passed to the kernel as an integer. One that the block depends on keeps its value,
//! and so does a small one that the grid does not depend on, such as a radius.

use super::definitions::{Code, Position, Sources, group_length, items, starts_with};
use super::expressions::{Translator, uses_n};
use crate::gpu::Dim3;
use crate::kernel::cpp::{Kind, Token};
use crate::kernel::{Entry, ParamType, names};

/// A larger integer is taken for a size, whether or not the grid depends on it.
const MAX_SETTING: i64 = 64;

/// Those parts of a launch that could be read.
#[derive(Debug, PartialEq)]
pub struct HostLaunch {
    /// The file's name and the line, as in `main.cu:12`.
    pub place: String,
    pub block: Option<Dim3>,
    /// An expression for each axis, without those at the end that are 1.
    pub grid: Option<Vec<String>>,
    /// An expression for each of the kernel's parameters. It is empty if the arguments could not be told apart.
    pub args: Vec<Option<String>>,
}

/// The code of one launch.
struct Site<'s> {
    at: Position,
    template_args: Vec<&'s [Token<'s>]>,
    grid: Code<'s>,
    block: Code<'s>,
    args: Vec<Code<'s>>,
}

impl HostLaunch {
    /// Reads the entry's first launch. If the code does not show the block, the grid is for `guessed_block`.
    pub fn find(sources: &Sources, entry: &Entry, guessed_block: Dim3) -> Option<Self> {
        let name = names::base(&entry.display);
        let instance = entry.display.strip_suffix('>').and_then(|rest| rest.split_once(&format!("{name}<")));
        let instance = instance.map_or(Vec::new(), |(_, list)| names::split_outside_brackets(list, ","));
        sites(sources, &name).into_iter().find_map(|mut site| {
            if site.args.len() != entry.params.len() {
                site.args.clear();
            }
            let mut translator = Translator::new(sources);
            bind_template_args(&mut translator, &site, &instance)?;
            let block = read_block(&translator, &site);
            if let (None, [name]) = (block, site.block.tokens) {
                translator.bound.insert(name.text.into(), guessed_block.0[0].to_string());
            }
            bind_sizes(&mut translator, &site, entry);
            let file = &sources.files[site.at.file];
            let file_name = file.name.rsplit('/').next().unwrap_or(file.name);
            Some(Self {
                place: format!("{file_name}:{}", file.tokens[site.at.token].line),
                block,
                grid: read_grid(&translator, &site),
                args: site.args.iter().map(|code| translator.number(*code)).collect(),
            })
        })
    }
}

/// Gives the names among a launch's template arguments the instance's values. Returns `None` if the launch is of
/// another instance.
fn bind_template_args(translator: &mut Translator, site: &Site, instance: &[&str]) -> Option<()> {
    for (tokens, value) in site.template_args.iter().zip(instance) {
        let Ok(value) = value.trim().trim_end_matches(['u', 'l']).parse::<i64>() else { continue };
        match (translator.number(Code { tokens, at: site.at }), tokens) {
            (_, [name]) if name.kind == Kind::Word => {
                translator.bound.insert(name.text.into(), value.to_string());
            }
            (Some(written), _) if written != value.to_string() => return None,
            _ => {}
        }
    }
    Some(())
}

fn bind_sizes(translator: &mut Translator, site: &Site, entry: &Entry) {
    let block = read_block(translator, site);
    let mut sizes = Vec::new();
    for (code, param) in site.args.iter().zip(&entry.params) {
        let is_pointer = param.declaration.as_ref().is_some_and(|declaration| declaration.ty.contains('*'));
        if let [name] = code.tokens
            && name.kind == Kind::Word
            && !["true", "false"].contains(&name.text)
            && !is_pointer
            && !matches!(param.ty, ParamType::Float(_) | ParamType::Bytes)
            && !translator.bound.contains_key(name.text)
        {
            sizes.push((name.text, *code, translator.number(*code)));
        }
    }
    translator.bound.extend(sizes.iter().map(|(name, ..)| (name.to_string(), "n".into())));
    // Each size in turn gets its own definition back, and keeps it if that is the better guess.
    for (name, code, constant) in sizes {
        let grid = read_grid(translator, site);
        translator.bound.remove(name);
        let is_derived = translator.number(code).is_some_and(|expression| uses_n(&expression));
        let is_small = constant
            .as_ref()
            .and_then(|text| text.parse::<i64>().ok())
            .is_some_and(|value| value <= MAX_SETTING);
        let is_setting = is_small && grid.is_some() && read_grid(translator, site) == grid;
        if !is_derived && !is_setting && !shapes_block(translator, site, name, block) {
            translator.bound.insert(name.into(), "n".into());
        }
    }
}

/// Returns whether the block depends on a name that is not bound.
fn shapes_block(translator: &mut Translator, site: &Site, name: &str, block: Option<Dim3>) -> bool {
    let axes = |translator: &Translator| [0, 1, 2].map(|axis| translator.axis(site.block, axis));
    let unbound = axes(translator);
    translator.bound.insert(name.into(), "n".into());
    let depends = axes(translator) != unbound;
    translator.bound.remove(name);
    block.is_some() && depends
}

fn read_block(translator: &Translator, site: &Site) -> Option<Dim3> {
    let size = |axis| translator.axis(site.block, axis)?.parse::<u32>().ok().filter(|&size| size > 0);
    Some(Dim3([size(0)?, size(1)?, size(2)?]))
}

fn read_grid(translator: &Translator, site: &Site) -> Option<Vec<String>> {
    let mut grid: Vec<_> = (0..3).map(|axis| translator.axis(site.grid, axis)).collect::<Option<_>>()?;
    grid.truncate(grid.iter().rposition(|axis| axis != "1").map_or(1, |last| last + 1));
    Some(grid)
}

/// Lists the launches of the kernels with this name.
fn sites<'s>(sources: &'s Sources<'s>, name: &str) -> Vec<Site<'s>> {
    let mut sites = Vec::new();
    for (file, source) in sources.files.iter().enumerate() {
        let mentions = source.tokens.iter().enumerate().filter(|(_, token)| token.text == name);
        sites.extend(
            mentions.filter_map(|(token, _)| site(&source.tokens[token + 1..], Position { file, token })),
        );
    }
    sites
}

/// Reads what follows a kernel's name, if that is a launch.
fn site<'s>(after: &'s [Token<'s>], at: Position) -> Option<Site<'s>> {
    let statement = &after[..after.iter().position(|token| [";", "{"].contains(&token.text))?];
    let find =
        |tokens: &[Token], marks: &[&str]| (0..tokens.len()).find(|&at| starts_with(&tokens[at..], marks));
    let (template, rest) = statement.split_at(find(statement, &["<", "<", "<"])?);
    let template_args = match template {
        [] => Vec::new(),
        [open, list @ .., close] if open.text == "<" && close.text == ">" => items(list),
        _ => return None,
    };
    let end = find(rest, &[">", ">", ">", "("])?;
    let (configuration, call) = (items(&rest[3..end]), &rest[end + 3..]);
    let code = |tokens| Code { tokens, at };
    Some(Site {
        at,
        template_args,
        grid: code(configuration.first()?),
        block: code(configuration.get(1)?),
        args: items(&call[1..group_length(call)? - 1]).into_iter().map(code).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::from_ptx;

    /// Describes the launch of `k<32>(int, int, float)` in some host code.
    fn read(host: &str) -> String {
        let ptx = ".version 7.0\n.target sm_70\n.address_size 64\n\
                   .entry _Z1kILi32EEviif(.param .u32 a, .param .u32 b, .param .f32 c) { ret; }";
        let artifact = from_ptx("k.ptx", ptx.as_bytes()).unwrap();
        let sources = Sources::new([("k.cu", host), ("k.h", "constexpr int kSide = 8;")].into_iter(), &[]);
        let launch = HostLaunch::find(&sources, &artifact.entries[0], Dim3([256, 1, 1])).unwrap();
        let args: Vec<_> = launch.args.iter().map(|arg| arg.as_deref().unwrap_or("?")).collect();
        let block = launch.block.map_or("?".into(), |block| block.to_string());
        format!("{}; {block}; {}", launch.grid.map_or("?".into(), |grid| grid.join(", ")), args.join(", "))
    }

    #[test]
    fn a_launch_is_read_with_n_for_its_sizes() {
        for (host, expected) in [
            (
                "void f() { int N = 1 << 20, r = 3, t = 128; k<32><<<(N + t - 1) / t, t>>>(N, r, 1e-5f); }",
                "(n + 128 - 1) // 128; 128; n, 3, 1e-5",
            ),
            (
                "void f(int w, int h) { dim3 b(kSide, 2 * kSide), g(CEIL_DIV(w, b.x), h); k<32><<<g, b>>>(w, h, 2.f); }",
                "cdiv(n, 8), n; 8×16; n, n, 2.0",
            ),
            (
                "void f(int B, int size) { const int all = B * B; k<32><<<ceil(all / (float)size), size>>>(all, B, x); }",
                "ceil((n * n) / 256); ?; n * n, n, ?",
            ),
            ("#define W 48 // threads\nvoid f() { k<32> <<< 1, W >>> (W, -1, 0); }", "1; 48; 48, -1, 0"),
            (
                "void f() { k<16><<<1, 16>>>(1, 1, 1); } template <int T> void g() { k<T><<<2, dim3(T, T)>>>(1, 1); }",
                "2; 32×32; ",
            ),
            (
                "int t = 64; void e() { int t = 1; } void f() { dim3 g; g.x = 5; g.y = 6; k<32><<<g, t>>>(0, 0, 0); }",
                "5, 6; 64; 0, 0, 0",
            ),
            ("int t = 64; void f(int t) { k<32><<<sms(), t>>>(0, 0, 0); }", "?; ?; 0, 0, 0"),
            ("#define A (B + B)\n#define B (A + A)\nvoid f() { k<32><<<A, 8>>>(0, 0, 0); }", "?; 8; 0, 0, 0"),
        ] {
            assert_eq!(read(host), expected, "{host}");
        }
    }
}
