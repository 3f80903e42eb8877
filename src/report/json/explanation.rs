//! Defines the JSON form of an explanation.

use serde::Serialize;

use crate::outcome::{self, Basis};
use crate::report::explanation::remedy;

#[derive(Serialize)]
pub struct Explanation {
    sentence: Option<String>,
    change: Option<String>,
    limit: Option<String>,
    /// These three are those of the first of `reasons`.
    cause: Option<&'static str>,
    file: Option<String>,
    line: Option<u32>,
    remedy: Option<&'static str>,
    step: usize,
    reasons: Vec<Reason>,
    missing: Vec<String>,
}

#[derive(Serialize)]
struct Reason {
    cause: &'static str,
    basis: Basis,
    worse: bool,
    words: String,
    file: Option<String>,
    line: Option<u32>,
}

impl From<&outcome::Explanation> for Explanation {
    fn from(explanation: &outcome::Explanation) -> Self {
        let reasons = Vec::from_iter(explanation.reasons.iter().map(Reason::from));
        Self {
            sentence: explanation.sentence(),
            change: explanation.change.clone(),
            limit: explanation.limit.clone(),
            cause: reasons.first().map(|reason| reason.cause),
            file: reasons.first().and_then(|reason| reason.file.clone()),
            line: reasons.first().and_then(|reason| reason.line),
            remedy: remedy(explanation),
            step: explanation.step,
            reasons,
            missing: explanation.missing.iter().map(|warning| warning.message.clone()).collect(),
        }
    }
}

impl From<&outcome::Reason> for Reason {
    fn from(reason: &outcome::Reason) -> Self {
        Self {
            cause: reason.cause.name(),
            basis: reason.basis,
            worse: reason.is_for_the_worse,
            words: reason.words.clone(),
            file: reason.place.as_ref().map(|place| place.file.clone()),
            line: reason.place.as_ref().map(|place| place.line),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Basis::*;

    #[test]
    fn each_basis_has_the_name_that_the_manual_gives() {
        let names = serde_json::to_string(&[Counters, Stalls, Timeline, Profile, Compiler]).unwrap();
        assert_eq!(names, r#"["counters","stalls","timeline","profile","compiler"]"#);
    }
}
