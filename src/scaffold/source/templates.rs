//! Guesses arguments for a kernel template that its file never instantiates.

use super::definitions::{Code, Position, Sources};
use super::expressions::Translator;
use crate::kernel::cpp::{self, Kind, Token};

/// The type and the number to give the parameters, the likeliest first. With no number, each name suggests its own.
const ATTEMPTS: [(&str, Option<u32>); 5] =
    [("float", None), ("int", None), ("float", Some(128)), ("half", None), ("float", Some(1))];
/// Parts of names in lower case, with the value that such a parameter usually has.
const USUAL_VALUES: [(&str, u32); 9] = [
    ("per_thread", 4),
    ("perthread", 4),
    ("thread", 256),
    ("warp_size", 32),
    ("warp", 8),
    ("stage", 2),
    ("vec", 4),
    ("unroll", 4),
    ("radius", 2),
];

/// Lists instances of the first file's first kernel template, or of the one called `wanted`, the likeliest first.
pub fn guess_instances(sources: &Sources, wanted: Option<&str>) -> Vec<String> {
    let Some(file) = sources.files.first() else { return Vec::new() };
    let tokens = &file.tokens;
    let templates = (0..tokens.len()).filter(|&at| tokens[at].text == "template");
    let mut kernels = templates.filter_map(|at| {
        let (parameters, rest) = cpp::split_list(tokens.get(at + 1..).filter(|rest| is_next(rest, "<"))?)?;
        let name = kernel_name(rest).filter(|name| wanted.is_none_or(|wanted| wanted == *name))?;
        (!parameters[0].is_empty()).then_some((at, name, parameters))
    });
    let Some((at, name, parameters)) = kernels.next() else { return Vec::new() };
    let name = [namespaces(&tokens[..at]), vec![name]].concat().join("::");
    let translator = Translator::new(sources);
    let end = Position { file: 0, token: tokens.len() };
    // A parameter with a default is left to the compiler.
    let required = parameters.iter().take_while(|tokens| tokens.iter().all(|token| token.text != "="));
    let mut instances = Vec::new();
    for (ty, number) in ATTEMPTS {
        let argument = |parameter: &&[Token]| {
            let own_name = &parameter[parameter.len().saturating_sub(1)..];
            let constant = translator.number(Code { tokens: own_name, at: end });
            guess_argument(parameter, ty, number.map(|number| number.to_string()).or(constant))
        };
        let instance = format!("{name}<{}>", required.clone().map(argument).collect::<Vec<_>>().join(", "));
        if !instances.contains(&instance) {
            instances.push(instance);
        }
    }
    instances
}

fn guess_argument(parameter: &[Token], ty: &str, number: Option<String>) -> String {
    let Some((name, kind)) = parameter.split_last() else { return String::new() };
    let name = name.text.to_lowercase();
    let kind: Vec<_> = kind.iter().map(|token| token.text).filter(|word| *word != "const").collect();
    let is_integer =
        |word: &&str| ["int", "size_t", "unsigned", "long", "auto"].iter().any(|part| word.contains(part));
    match kind[..] {
        ["typename" | "class", ..]
            if ["index", "idx", "size", "offset"].iter().any(|part| name.contains(part)) =>
        {
            "int".into()
        }
        [] | ["typename" | "class", ..] => ty.into(),
        ["bool"] => "false".into(),
        _ if kind.iter().any(is_integer) => number.unwrap_or_else(|| usual_value(&name).to_string()),
        // Any other type is taken for an enum.
        _ => format!("({})0", kind.concat()),
    }
}

fn usual_value(name: &str) -> u32 {
    match name {
        "bm" | "bn" => 64,
        "bk" | "tm" | "tn" => 8,
        _ => USUAL_VALUES.iter().find(|(part, _)| name.contains(part)).map_or(32, |(_, value)| *value),
    }
}

/// Returns the name of the function that these tokens start to define, if it is a kernel.
fn kernel_name<'a>(tokens: &[Token<'a>]) -> Option<&'a str> {
    let (head, rest) = tokens.split_at(tokens.iter().position(|token| [";", "{"].contains(&token.text))?);
    if !is_next(rest, "{") || head.iter().all(|token| token.text != "__global__") {
        return None;
    }
    // Attributes such as `__launch_bounds__` have parentheses too.
    let is_name = |token: &Token| token.kind == Kind::Word && !token.text.ends_with("__");
    let after_type = &head[head.iter().position(|token| token.text == "void")?..];
    after_type.windows(2).find(|pair| is_name(&pair[0]) && pair[1].text == "(").map(|pair| pair[0].text)
}

/// Lists the namespaces that are open after these tokens.
fn namespaces<'a>(tokens: &[Token<'a>]) -> Vec<&'a str> {
    let mut open: Vec<Vec<&str>> = Vec::new();
    let mut pending: Option<Vec<&str>> = None;
    for token in tokens {
        match (token.text, &mut pending) {
            ("namespace", _) => pending = Some(Vec::new()),
            ("{", _) => open.push(pending.take().unwrap_or_default()),
            ("}", _) => drop(open.pop()),
            (";", _) => pending = None,
            (name, Some(names)) if token.kind == Kind::Word => names.push(name),
            _ => {}
        }
    }
    open.concat()
}

fn is_next(tokens: &[Token], text: &str) -> bool {
    tokens.first().is_some_and(|token| token.text == text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_parameter_gets_an_argument() {
        let text = "using namespace x; template <class T> __device__ void helper() {}\n\
            namespace a::b { namespace {\n\
            template <typename T, class Index, const int BM, unsigned kTile, bool EVEN, ns::Mode M, int PAD = 1>\n\
            __global__ void __launch_bounds__(BM) first(T* x) {}\n} }\n\
            constexpr int kTile = 12;\ntemplate <int THREADS> static __global__ void second() {}";
        let sources = Sources::new([("k.cu", text)].into_iter(), &[]);
        assert_eq!(guess_instances(&sources, None)[0], "a::b::first<float, int, 64, 12, false, (ns::Mode)0>");
        assert_eq!(guess_instances(&sources, Some("second")), ["second<256>", "second<128>", "second<1>"]);
        assert!(guess_instances(&sources, Some("helper")).is_empty());
    }
}
