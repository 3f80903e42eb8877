//! Seeded properties: any text is read or refused at a place, and chunked evaluation equals that of single numbers.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

/// `@` stands for the index.
fn integer_expression() -> impl Strategy<Value = String> {
    let leaves =
        ["@", "@", "(@ - 3)", "0", "1", "2", "4", "7", "-1", "-5", "63", "2 ** 62", "0xffffffffffffffff"];
    let operators =
        ["+", "-", "*", "//", "%", "<<", ">>", "&", "|", "^", "<", "<=", "==", "!=", ">", ">=", "and", "or"];
    select(leaves.to_vec()).prop_map(String::from).prop_recursive(4, 24, 3, move |inner| {
        let pair = || (inner.clone(), inner.clone());
        prop_oneof![
            6 => (pair(), select(operators.to_vec())).prop_map(|((a, b), operator)| format!("({a} {operator} {b})")),
            2 => (pair(), select(vec!["min", "max", "cdiv", "round_up"])).prop_map(|((a, b), name)| format!("{name}({a}, {b})")),
            1 => (inner.clone(), select(vec!["-", "~", "abs", "i8"])).prop_map(|(a, name)| format!("{name}({a})")),
            1 => (inner.clone(), pair()).prop_map(|(c, (a, b))| format!("if({c}, {a}, {b})")),
            1 => pair().prop_map(|(a, b)| format!("sum(k, ({a}) % 4, k + ({b}))")),
        ]
    })
}

fn token_soup() -> impl Strategy<Value = String> {
    let pieces = "n x a w.qs T i i1 k 0 1 2.5 1e 0x .nan KiB ( ) [ ] , + - * / // ** << % < == and not ' é \u{1b} \
                  sum( if( dim( len( cumsum( filter( sizeof( u8( kernel.constant(";
    prop::collection::vec((select(pieces.split(' ').collect::<Vec<_>>()), select(vec!["", " "])), 0..8)
        .prop_map(|pieces| pieces.into_iter().flat_map(<[&str; 2]>::from).collect())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_is_read_or_refused_at_a_place(text in prop_oneof![4 => token_soup(), 1 => ".{0,12}"]) {
        let names = names();
        match names.formula(&text, &[2, 2]) {
            Ok(formula) => {
                let result = formula.evaluate(&names.inputs(), DType::F32, &mut [0; 16], &mut [0.0; 4]);
                prop_assert!(result.err().is_none_or(|error| error.help.is_some()));
            }
            Err(error) => prop_assert!(text.get(error.span).is_some() && error.help.is_some()),
        }
    }

    #[test]
    fn a_number_reads_back_as_it_is_shown(number in prop_oneof![any::<u64>().prop_map(|n| Int(n.into())), any::<f64>().prop_map(Float)]) {
        let read = Expr::parse(&number.to_string()).unwrap().number(&Names::default()).unwrap();
        prop_assert_eq!(read.as_f64(), number.as_f64());
        prop_assert!(matches!(number, Float(_)) || read == number);
    }

    #[test]
    fn chunks_agree_with_single_numbers(body in integer_expression()) {
        let (names, text) = (Names::default(), format!("i64({body})"));
        // A constant part is refused even where no element reaches it.
        if names.formula(&text.replace('@', "i"), &[9]).is_ok() {
            let single = |index: i32| Expr::parse(&text.replace('@', &index.to_string()))?.number(&names);
            let singles: Result<Vec<Number>> = (0..9).map(single).collect();
            let chunked = evaluate(&names, &text.replace('@', "i"), DType::I64, &[9]);
            if singles.is_ok() || !text.contains("sum") {
                prop_assert_eq!(chunked.ok(), singles.ok());
            }
        }
    }
}
